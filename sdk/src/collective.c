/* Faults, call signatures, the one-node check and row-major runs, for transports. */
#include <opdock/sdk/collective.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>

opdock_status opdock_fault_status(const opdock_host *host, uint64_t fault) {
    if (!fault)
        return OPDOCK_OK;
    const int culprit = (int)(fault >> 8 & OPDOCK_SOME_RANK);
    const int witness = (int)(fault >> 32);
    char who[24] = "another rank";
    if (culprit != OPDOCK_SOME_RANK)
        snprintf(who, sizeof who, "rank %d", culprit);
    switch (fault & 0xff) {
    case OPDOCK_LATE:
        return host->fail(OPDOCK_ERROR_COMM, "rank %d timed out waiting for %s", witness, who);
    case OPDOCK_GONE:
        return host->fail(OPDOCK_ERROR_COMM, "%s has died, or has left the communicator", who);
    case OPDOCK_DIFFERENT:
        return host->fail(
            OPDOCK_ERROR_COMM,
            "rank %d and %s disagree on a call's op, dtypes, shapes, options or flags", witness,
            who);
    default: return host->fail(OPDOCK_ERROR_COMM, "%s aborted, or had a call refused", who);
    }
}

/* Each argument is hashed independently, so that the processor can overlap them. */
uint64_t opdock_sign_args(uint64_t signature, const opdock_job *job) {
    uint64_t sum = 0;
    for (uint64_t i = 0; i < job->arg_count; i++) {
        const opdock_value value = job->args[i].value;
        const bool zero = value.tag == OPDOCK_TAG_FLOAT && value.as.f == 0; /* of either sign */
        const int64_t word = zero || value.tag == OPDOCK_TAG_ABSENT ? 0 : value.as.i;
        if (value.tag == OPDOCK_TAG_TENSOR)
            sum += opdock_sign_tensor(i << 32, &job->args[i]);
        else if (value.tag != OPDOCK_TAG_COMM)
            sum += opdock_sign(i << 32, (const int64_t[]){value.tag, word}, 2);
    }
    return opdock_sign(signature, &(int64_t){(int64_t)sum}, 1);
}

opdock_status opdock_demand_one_node(const opdock_job *job, const opdock_setup *setup) {
    static const char path[] = "/proc/sys/kernel/random/boot_id";
    char own[40] = "";
    char all[OPDOCK_NODE_RANKS][sizeof own];
    if (job->group->ranks > OPDOCK_NODE_RANKS)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "it takes up to %d ranks",
                               OPDOCK_NODE_RANKS);
    FILE *file = fopen(path, "re");
    const bool known = file && fgets(own, sizeof own, file);
    const int cause = errno;
    if (file)
        fclose(file);
    if (!known)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "cannot read %s: %s", path,
                               strerror(cause));
    opdock_status status = setup->all_gather(setup, own, sizeof own, all);
    for (int32_t rank = 1; rank < job->group->ranks && status == OPDOCK_OK; rank++)
        if (memcmp(all[rank], all[0], sizeof own) != 0)
            status = job->host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                     "ranks 0 and %d are on different nodes", rank);
    return status;
}

int32_t opdock_runs_of(const opdock_arg *tensor, opdock_run *runs) {
    const int64_t size = opdock_type_size(tensor->type);
    int32_t last = 0;
    runs[0] = (opdock_run){1, size};
    for (int32_t axis = tensor->ndim - 1; axis >= 0 && tensor->count; axis--) {
        if (tensor->shape[axis] == 1)
            continue;
        const opdock_run run = {tensor->shape[axis], tensor->strides[axis] * size};
        if (runs[last].length == 1)
            runs[last] = run;
        else if (run.stride == runs[last].stride * runs[last].length)
            runs[last].length *= run.length;
        else
            runs[++last] = run;
    }
    return last + 1;
}
