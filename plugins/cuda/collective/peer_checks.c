/* Checks at set-up that peer memory works. A successful mapping proves little: over PCIe a flag may
 * arrive before its data, and behind an IOMMU or a switch a write may be lost or a read stale. */
#include "launch.h"

#include <opdock/positions.h>

#include <string.h>

/* Returns -1 if this process cannot see the GPU. */
static int ordinal_of(const struct rank_location *location) {
    struct cudaDeviceProp properties;
    int count = 0;
    cudaGetDeviceCount(&count);
    for (int ordinal = 0; ordinal < count; ordinal++)
        if (cudaGetDeviceProperties(&properties, ordinal) == cudaSuccess &&
            memcmp(&properties.uuid, &location->gpu, sizeof location->gpu) == 0)
            return ordinal;
    return -1;
}

opdock_status require_native_atomics(const opdock_job *job, const struct rank_location *all) {
    const struct rank_location *own = &all[job->group->rank];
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

enum { ROUNDS = 2 }; /* the second detects stale cached data from the first */

static uint64_t word_for(int round, int32_t owner, int32_t writer, int word) {
    return opdock_sign(1, (const int64_t[]){round, owner, writer, word}, 4);
}

/* Copies with a kernel, since a copy engine may take another path. BEFORE_NCCL copies from the host
 * to the peer, and AFTER_NCCL copies back. */
static opdock_status copy_words(const opdock_job *job, enum phase phase, char *peer_words,
                                uint64_t *host_words, int64_t words) {
    const opdock_arg tensor = {.first = (char *)host_words,
                               .shape = &words,
                               .strides = &(int64_t){1},
                               .count = words,
                               .ndim = 1,
                               .type = OPDOCK_U64,
                               .dense = true};
    const opdock_arg operands[] = {
        [OPDOCK_ALL_REDUCE_X] = tensor, [OPDOCK_ALL_REDUCE_OUT] = tensor};
    opdock_job own = *job;
    struct launch launch;
    own.args = operands;
    own.arg_count = sizeof operands / sizeof *operands;
    const opdock_status status = launch_plan(&launch, &own, ALL_REDUCE, ALL_REDUCE);
    launch.args.base.phase = (int32_t)phase;
    launch.args.base.peers.stages[0] = peer_words;
    return status == OPDOCK_OK ? launch_range(&launch, STAGE_COPY, 0, launch.items) : status;
}

static opdock_status sync_ranks(const opdock_job *job, const opdock_setup *setup,
                                opdock_status status) {
    const cudaError_t error = cudaStreamSynchronize(job->stream);
    if (status == OPDOCK_OK)
        status = cuda_status(job->host, error, "testing peer memory");
    return status == OPDOCK_OK ? setup->all_gather(setup, NULL, 0, NULL) : status;
}

static opdock_status test_round(const opdock_job *job, const opdock_setup *setup,
                                struct test_words *test, int round) {
    const struct peers *peers = &((const struct transport_state *)job->link)->peers;
    opdock_status status = OPDOCK_OK;
    for (int32_t owner = 0; owner < peers->ranks && status == OPDOCK_OK; owner++) {
        uint64_t *slot = test->at[owner][peers->rank];
        for (int word = 0; word < TEST_WORDS; word++)
            slot[word] = word_for(round, owner, peers->rank, word);
        status = copy_words(job, BEFORE_NCCL,
                            peers->stages[owner] + (size_t)peers->rank * sizeof **test->at, slot,
                            TEST_WORDS);
    }
    status = sync_ranks(job, setup, status);
    memset(test, 0, sizeof *test);
    for (int32_t owner = 0; owner < peers->ranks && status == OPDOCK_OK; owner++)
        status = copy_words(job, AFTER_NCCL, peers->stages[owner], *test->at[owner],
                            (int64_t)peers->ranks * TEST_WORDS);
    status = sync_ranks(job, setup, status);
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
