/* Runs a case on an implementation, and verifies every byte of its buffers. */
#include "check/check_buffers.h"
#include "check/flush_to_zero.h"

#include <opdock/sdk/hash.h>

#include <stdlib.h>
#include <string.h>

enum { CONCURRENT_CALLS = 16 }; /* by each of two threads, so that their calls overlap */

static opdock_status transfer_buffers(struct check_buffers *own, opdock_direction direction) {
    char **host = direction == OPDOCK_TO_DEVICE ? own->before : own->after;
    opdock_status status = OPDOCK_OK;
    for (uint32_t i = 0; i < own->parsed->count && status == OPDOCK_OK; i++)
        if (own->on_device[i])
            status = opdock_transfer(own->device, direction, own->on_device[i], 0, host[i],
                                     own->guarded_bytes[i], NULL);
    return status;
}

/* Restores the old bytes of the tensor's own elements, so that only stray writes still differ. */
static void restore_elements(const opdock_tensor *tensor, const char *before, int32_t axis,
                             int64_t offset) {
    int64_t size = tensor->dtype.bits / 8;
    const bool adjacent = axis == tensor->ndim - 1 && tensor->strides[axis] == 1;
    if (axis == tensor->ndim || adjacent) {
        memcpy((char *)tensor->data + offset, before + offset,
               (size_t)(adjacent ? size * tensor->shape[axis] : size));
        return;
    }
    for (int64_t i = 0; i < tensor->shape[axis]; i++)
        restore_elements(tensor, before, axis + 1, offset + i * tensor->strides[axis] * size);
}

static const char *find_stray_write(struct check_buffers *buffers, struct check_buffers *own) {
    const opdock_case *parsed = own->parsed;
    for (uint32_t i = 0; i < parsed->count; i++) {
        const opdock_tensor *tensor = &own->result.tensors[i];
        if (own->expected[i])
            restore_elements(tensor, own->before[parsed->owner[i]], 0,
                             (int64_t)tensor->byte_offset);
    }
    for (uint32_t i = 0; i < parsed->count; i++) {
        if (!own->before[i] || memcmp(own->before[i], own->after[i], own->guarded_bytes[i]) == 0)
            continue;
        ptrdiff_t at = 0;
        while (own->before[i][at] == own->after[i][at])
            at++;
        return check_buffers_fail(buffers, OPDOCK_ERROR_MISMATCH,
                                  "rule 14: a stray write changed byte %td of the buffer of %s",
                                  at - GUARD_BYTES,
                                  opdock_op_describe(parsed->op)->params[i]->name);
    }
    return NULL;
}

struct run {
    const struct check_buffers *buffers;
    const struct ranks *ranks;
    struct run_settings settings;
    void *workspaces[MAX_RANKS];
    bool changed_mode[MAX_RANKS];
};

/* A call that is in place or updates a tensor is made only once, since a repeat would start from
 * the previous result. */
static int calls_to_make(const opdock_case *parsed, struct run_settings settings) {
    for (uint32_t i = 0; i < parsed->count; i++)
        if (parsed->owner[i] != i ||
            (opdock_op_describe(parsed->op)->params[i]->traits & OPDOCK_UPDATED))
            return 1;
    return settings.start ? CONCURRENT_CALLS : 1;
}

static opdock_status run_rank(void *user, int32_t rank) {
    struct run *run = user;
    const struct check_buffers *own = &run->buffers[rank];
    const opdock_case *parsed = own->parsed;
    const opdock_options options = {.size = sizeof options,
                                    .stream = run->ranks->members[rank].stream,
                                    .scope = run->settings.scope,
                                    .workspace = run->workspaces[rank],
                                    .workspace_bytes = run->settings.scratch_bytes};
    opdock_status status = OPDOCK_OK;
    set_flush_to_zero(run->settings.flush_to_zero);
    for (int left = calls_to_make(parsed, run->settings); left && status == OPDOCK_OK; left--)
        status = opdock_call(own->device, parsed->op, own->tested.args, parsed->count, &options);
    run->changed_mode[rank] = set_flush_to_zero(false) != run->settings.flush_to_zero;
    return status == OPDOCK_OK ? opdock_synchronize(own->device, options.stream) : status;
}

static opdock_status create_workspace(opdock_device *device, struct run_settings settings,
                                      void **workspace) {
    const size_t bytes = settings.scratch_bytes + GUARD_BYTES;
    opdock_status status = opdock_allocate(device, bytes, workspace);
    if (status != OPDOCK_OK)
        return status;
    char *contents = memset(must(malloc(bytes)), settings.scratch_byte, bytes);
    status = opdock_transfer(device, OPDOCK_TO_DEVICE, *workspace, 0, contents, bytes, NULL);
    free(contents);
    return status;
}

static bool workspace_guard_is_intact(opdock_device *device, struct run_settings settings,
                                      void *workspace) {
    unsigned char guard[GUARD_BYTES];
    bool intact = opdock_transfer(device, OPDOCK_TO_HOST, workspace, settings.scratch_bytes, guard,
                                  sizeof guard, NULL) == OPDOCK_OK;
    for (size_t i = 0; intact && i < sizeof guard; i++)
        intact = guard[i] == settings.scratch_byte;
    return intact;
}

static const char *run_on_ranks(struct check_buffers *buffers, struct ranks *ranks,
                                struct run *run) {
    const struct run_settings settings = run->settings;
    opdock_status status = OPDOCK_OK;
    int overran = -1;
    ranks->problem[0] = '\0';
    for (int32_t rank = 0; rank < buffers->rank_count && status == OPDOCK_OK; rank++) {
        status = check_buffers_pack(&buffers[rank], settings.scope, &overran);
        if (status == OPDOCK_OK)
            status = transfer_buffers(&buffers[rank], OPDOCK_TO_DEVICE);
        if (status == OPDOCK_OK && settings.scratch_bytes)
            status = create_workspace(buffers[rank].device, settings, &run->workspaces[rank]);
    }
    if (settings.start)
        pthread_barrier_wait(settings.start);
    if (overran >= 0)
        return check_buffers_fail(buffers, status, "rule 14: packing as %s wrote outside its bytes",
                                  buffers->packed[overran].format);
    if (status == OPDOCK_OK)
        status = ranks_run(ranks, run_rank, run);
    for (int32_t rank = 0; rank < buffers->rank_count && status == OPDOCK_OK; rank++) {
        if (run->changed_mode[rank])
            return check_buffers_fail(buffers, status,
                                      "rule 20: it left the caller's flush-to-zero %s",
                                      settings.flush_to_zero ? "off" : "on");
        status = transfer_buffers(&buffers[rank], OPDOCK_TO_HOST);
        if (status == OPDOCK_OK && settings.scratch_bytes &&
            !workspace_guard_is_intact(buffers[rank].device, settings, run->workspaces[rank]))
            return check_buffers_fail(
                buffers, status,
                "rule 14: it wrote past the %zu bytes of scratch that it asked for",
                settings.scratch_bytes);
    }
    return status == OPDOCK_OK
               ? NULL
               : check_buffers_fail(buffers, status, "rule 13: %s", ranks_error(ranks));
}

static void hash_outputs(const struct check_buffers *own, uint64_t *hash) {
    const opdock_case *parsed = own->parsed;
    for (uint32_t i = 0; i < parsed->count; i++)
        if (own->expected[i])
            *hash = opdock_hash(*hash, own->after[parsed->owner[i]],
                                own->guarded_bytes[parsed->owner[i]]);
}

const char *run_and_verify(struct check_buffers *buffers, struct ranks *ranks,
                           struct run_settings settings) {
    struct run run = {.buffers = buffers, .ranks = ranks, .settings = settings};
    struct rank_args reference;
    struct rank_args result;
    reference.count = result.count = 0;
    buffers->output_hash = 1;
    const char *problem = run_on_ranks(buffers, ranks, &run);
    for (int32_t rank = 0; rank < buffers->rank_count; rank++) {
        opdock_release(buffers[rank].device, run.workspaces[rank]);
        rank_args_append(&reference, &buffers[rank].reference, buffers->parsed);
        rank_args_append(&result, &buffers[rank].result, buffers->parsed);
        if (!problem)
            hash_outputs(&buffers[rank], &buffers->output_hash);
    }
    if (problem)
        return problem;
    const opdock_status status =
        buffers->output_hash == buffers->verified_hash
            ? OPDOCK_OK
            : opdock_verify(buffers->parsed->op, reference.args, result.args, result.count);
    if (status != OPDOCK_OK)
        return check_buffers_fail(buffers, status, "rule 13: %s", opdock_last_error());
    buffers->verified_hash = buffers->output_hash;
    for (int32_t rank = 0; rank < buffers->rank_count && !problem; rank++)
        problem = find_stray_write(buffers, &buffers[rank]);
    return problem;
}
