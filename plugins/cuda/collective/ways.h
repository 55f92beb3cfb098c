/* The host's side of the collectives. */
#ifndef OPDOCK_CUDA_COLLECTIVE_WAYS_H
#define OPDOCK_CUDA_COLLECTIVE_WAYS_H

#include "plugin.h"
#include "work.h"

/* What each transport's link starts with. */
struct channel {
    const opdock_host *host;
    struct peers peers;
    int32_t blocks; /* that work, and that every rank can have resident at once */
    struct resident *resident;
};

/* ---- launch.c ---- */

enum op { ALL_REDUCE = 1, RMSNORM, QK };

struct launch {
    const opdock_job *job;
    enum op op;
    opdock_type type;
    bool strided;
    int64_t items; /* the call's vectors, or for a norm its rows */
    int32_t runs;  /* that are in use */
    struct strided_work all;
};

/* Lays the call out as `as`, which for a norm may be ALL_REDUCE: its sum, from x to out. */
opdock_status launch_plan(struct launch *launch, const opdock_job *job, enum op op, enum op as);
/* All of it, in as many grids as the workspace asks. */
opdock_status launch_all(struct launch *launch, enum kernel kernel);
/* One grid, for so many items. */
opdock_status launch_some(struct launch *launch, enum kernel kernel, int64_t first, int64_t count);
/* Whether the norm's rows suit a fused kernel, by what all ranks know. */
bool rows_fit(const opdock_job *job);
/* A kernel that loads at its first launch waits for the GPU, where another rank may wait for it. */
opdock_status load_kernels(const opdock_host *host);

/* ---- grids.c ---- */

int64_t most_items(const struct launch *launch, enum kernel kernel);
/* Without the herald. It also tells the work how the threads share the items. */
struct grid grid_for(struct launch *launch, enum kernel kernel, int64_t count);

/* ---- peers.c ---- */

extern const opdock_transport peers_transport;

/* How a workspace is shared out: the control, the inbox, and then the stage. */
struct room {
    int64_t inbox_vectors, stage_vectors;
};

struct room room_of(uint64_t workspace_bytes, int32_t ranks);

/* What a rank tells the others about where it is. */
struct whereabouts {
    uint64_t process;
    cudaUUID_t gpu;
    int32_t ordinal, multiprocessors;
};

opdock_status whereabouts_of(const opdock_job *job, struct whereabouts *own);
bool share_a_gpu(const struct whereabouts *a, const struct whereabouts *b);
/* The link of peers_transport, with a workspace of that size. */
opdock_status peers_open(const opdock_job *job, const opdock_setup *setup, uint64_t bytes,
                         void **state);
/* A transport's `check`. */
opdock_status channel_check(void *link);
/* Keeps the first fault. */
void channel_fail(const struct channel *channel, uint64_t fault);

/* ---- peer_checks.c ---- */

enum { TEST_WORDS = 64 };

/* In the host's mapped memory: by the rank that owns a stage, and then the one that writes it. */
struct test_words {
    uint64_t at[RANKS][RANKS][TEST_WORDS];
};

opdock_status demand_native_atomics(const opdock_job *job, const struct whereabouts *all);
/* On the job's link and stream. It gathers, and overwrites the stages. */
opdock_status test_peer_memory(const opdock_job *job, const opdock_setup *setup,
                               struct test_words *test);

/* ---- descriptors.c ---- */

/* Gives `own_file` to the ranks that have a bit in `receivers`, and gets those of the `senders`. It
 * gathers. `files` has -1 for the other ranks, and is to be closed whatever this returns. */
opdock_status descriptors_swap(const opdock_job *job, const opdock_setup *setup, int own_file,
                               uint32_t receivers, uint32_t senders, int files[RANKS]);
void descriptors_close(const int files[RANKS]);

/* ---- residency.c ---- */

/* For each transport of a rank. `multiprocessors` are those that its process may fill. */
opdock_status resident_join(const opdock_job *job, int32_t multiprocessors,
                            struct resident **joined);
/* It takes NULL too. */
void resident_leave(struct resident *resident);
/* Whether no other rank or communicator of the process is on the GPU. */
bool resident_is_alone(const struct resident *resident);
/* How many of the `wanted` blocks one launch on the stream may have. */
int32_t resident_blocks(struct resident *resident, int64_t wanted, cudaStream_t stream);

/* ---- multicast.c ---- */

extern const opdock_transport multicast_transport;
const char *multicast_available(const opdock_job *job);
const char *multicast_refusal(const opdock_job *job);

/* ---- nccl_link.c, nccl.c ---- */

extern const opdock_transport nccl_transport;
opdock_status nccl_run(const opdock_job *job, enum op op);

#endif
