/* Whether peer memory can be trusted. That it maps proves little: over PCIe a flag need not arrive
 * after its data, and behind an IOMMU or a switch a write may be lost, or a read give stale data.
 */
#include "ways.h"

#include <opdock/ops.h>

#include <string.h>

/* -1 if this process cannot see the GPU. */
static int ordinal_of(const struct whereabouts *where) {
    struct cudaDeviceProp properties;
    int count = 0;
    cudaGetDeviceCount(&count);
    for (int ordinal = 0; ordinal < count; ordinal++)
        if (cudaGetDeviceProperties(&properties, ordinal) == cudaSuccess &&
            memcmp(&properties.uuid, &where->gpu, sizeof where->gpu) == 0)
            return ordinal;
    return -1;
}

opdock_status demand_native_atomics(const opdock_job *job, const struct whereabouts *all) {
    const struct whereabouts *own = &all[job->group->rank];
    for (int32_t rank = 0; rank < job->group->ranks; rank++) {
        if (share_a_gpu(own, &all[rank]))
            continue;
        const int other = ordinal_of(&all[rank]);
        int native = 0;
        if (other >= 0)
            cudaDeviceGetP2PAttribute(&native, cudaDevP2PAttrNativeAtomicSupported, own->ordinal,
                                      other);
        (void)cudaGetLastError();
        if (!native)
            return job->host->fail(
                OPDOCK_ERROR_UNSUPPORTED,
                other < 0 ? "rank %d's GPU is not visible here, so the link to it is unknown"
                          : "the link to rank %d's GPU has no native atomics",
                rank);
    }
    return OPDOCK_OK;
}

/* ---- The data test. Each rank writes its slot on every stage, and then reads every stage. ---- */

enum { ROUNDS = 2 }; /* the second catches a cache that keeps the first */

static uint64_t word_for(int round, int32_t owner, int32_t writer, int word) {
    return opdock_sign(1, (const int64_t[]){round, owner, writer, word}, 4);
}

/* By a kernel, since a copy engine may take another way. BEFORE is towards the GPU. */
static opdock_status move(const opdock_job *job, enum phase phase, char *far, uint64_t *near,
                          int64_t words) {
    const opdock_arg tensor = {.first = (char *)near,
                               .shape = &words,
                               .strides = &(int64_t){1},
                               .count = words,
                               .ndim = 1,
                               .type = OPDOCK_U64,
                               .dense = true};
    const opdock_arg args[] = {[OPDOCK_ALL_REDUCE_X] = tensor, [OPDOCK_ALL_REDUCE_OUT] = tensor};
    opdock_job own = *job;
    struct launch launch;
    own.args = args;
    own.arg_count = sizeof args / sizeof *args;
    const opdock_status status = launch_plan(&launch, &own, ALL_REDUCE, ALL_REDUCE);
    launch.all.work.phase = (int32_t)phase;
    launch.all.work.peers.stages[0] = far;
    return status == OPDOCK_OK ? launch_some(&launch, RESTAGE, 0, launch.items) : status;
}

static opdock_status finish(const opdock_job *job, const opdock_setup *setup,
                            opdock_status status) {
    const cudaError_t error = cudaStreamSynchronize(job->stream);
    if (status == OPDOCK_OK)
        status = cuda_status(job->host, error, "testing peer memory");
    return status == OPDOCK_OK ? setup->all_gather(setup, NULL, 0, NULL) : status;
}

static opdock_status test_round(const opdock_job *job, const opdock_setup *setup,
                                struct test_words *test, int round) {
    const struct peers *peers = &((const struct channel *)job->link)->peers;
    opdock_status status = OPDOCK_OK;
    for (int32_t owner = 0; owner < peers->ranks && status == OPDOCK_OK; owner++) {
        uint64_t *slot = test->at[owner][peers->rank];
        for (int word = 0; word < TEST_WORDS; word++)
            slot[word] = word_for(round, owner, peers->rank, word);
        status = move(job, BEFORE, peers->stages[owner] + (size_t)peers->rank * sizeof **test->at,
                      slot, TEST_WORDS);
    }
    status = finish(job, setup, status);
    memset(test, 0, sizeof *test);
    for (int32_t owner = 0; owner < peers->ranks && status == OPDOCK_OK; owner++)
        status = move(job, AFTER, peers->stages[owner], *test->at[owner],
                      (int64_t)peers->ranks * TEST_WORDS);
    status = finish(job, setup, status);
    for (int32_t owner = 0; owner < peers->ranks && status == OPDOCK_OK; owner++)
        for (int32_t writer = 0; writer < peers->ranks; writer++)
            for (int word = 0; word < TEST_WORDS; word++)
                if (test->at[owner][writer][word] != word_for(round, owner, writer, word))
                    return job->host->fail(
                        OPDOCK_ERROR_UNSUPPORTED,
                        "rank %d did not read what rank %d wrote to rank %d's memory", peers->rank,
                        writer, owner);
    return status;
}

opdock_status test_peer_memory(const opdock_job *job, const opdock_setup *setup,
                               struct test_words *test) {
    opdock_status status = OPDOCK_OK;
    for (int round = 0; round < ROUNDS && status == OPDOCK_OK; round++)
        status = test_round(job, setup, test, round);
    return status;
}
