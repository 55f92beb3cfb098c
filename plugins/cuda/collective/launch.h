/* Host declarations for the collectives: launches, grids and transports. */
#ifndef OPDOCK_CUDA_COLLECTIVE_LAUNCH_H
#define OPDOCK_CUDA_COLLECTIVE_LAUNCH_H

#include "kernel_args.h"
#include "plugin.h"

/* The first member of every transport's state, which opdock_job.link points to. */
struct transport_state {
    const opdock_host *host;
    struct peers peers;
    int32_t blocks; /* worker blocks that every rank can run at once */
    struct occupancy_share *occupancy;
};

/* ---- launch.c ---- */

enum op { ALL_REDUCE = 1, RMSNORM, QK };

struct launch {
    const opdock_job *job;
    enum op op;
    opdock_type type;
    bool strided;
    int64_t items; /* the call's vectors, or for a norm its rows */
    int32_t runs;  /* entries of args.runs in use */
    struct strided_args args;
};

/* Fills in `launch` for a call of `op`. `as` is `op`, or ALL_REDUCE to plan only a norm's sum, from
 * x to out. */
opdock_status launch_plan(struct launch *launch, const opdock_job *job, enum op op, enum op as);
/* Launches all items, in as many grids as the workspace's size requires. */
opdock_status launch_all(struct launch *launch, enum kernel kernel);
/* Launches one grid, for `count` items from `first` on. */
opdock_status launch_range(struct launch *launch, enum kernel kernel, int64_t first, int64_t count);
/* Whether the norm's rows suit a fused kernel. Every rank gets the same answer. */
bool rows_fit(const opdock_job *job);
/* Loads every kernel now. Lazy loading at the first launch waits for the GPU, where another rank's
 * kernel may be waiting for this rank. */
opdock_status load_kernels(const opdock_host *host);

/* ---- grids.c ---- */

int64_t max_items(const struct launch *launch, enum kernel kernel);
/* Returns the grid without its sync block, and sets how the threads share the items in `launch`. */
struct grid grid_for(struct launch *launch, enum kernel kernel, int64_t count);

/* ---- peers.c ---- */

extern const opdock_transport peers_transport;

/* The sizes of one part of a workspace's inbox and of its stage. */
struct workspace_layout {
    int64_t inbox_vectors, stage_vectors;
};

struct workspace_layout workspace_layout_of(uint64_t workspace_bytes, int32_t ranks);

/* The process and GPU of a rank, which it sends to the others. */
struct rank_location {
    uint64_t process;
    cudaUUID_t gpu;
    int32_t ordinal, multiprocessors;
};

opdock_status locate_rank(const opdock_job *job, struct rank_location *own);
bool share_a_gpu(const struct rank_location *a, const struct rank_location *b);
/* Opens the peers transport with a workspace of `bytes`. */
opdock_status peers_open(const opdock_job *job, const opdock_setup *setup, uint64_t bytes,
                         void **state);
/* Reports the first fault. It fits opdock_transport.check. */
opdock_status transport_check(void *transport);
/* Records a fault, unless there is one already. */
void transport_fail(const struct transport_state *common, uint64_t fault);

/* ---- peer_checks.c ---- */

enum { TEST_WORDS = 64 };

/* The test's data, in mapped host memory. It is indexed by the stage's owner, then the writer. */
struct test_words {
    uint64_t at[MAX_RANKS][MAX_RANKS][TEST_WORDS];
};

opdock_status require_native_atomics(const opdock_job *job, const struct rank_location *all);
/* Checks that every rank reads what every rank wrote, on the job's transport and stream. All ranks
 * must call it. It overwrites the stages. */
opdock_status test_peer_memory(const opdock_job *job, const opdock_setup *setup,
                               struct test_words *test);

/* ---- fd_passing.c ---- */

/* Sends `own_fd` to the ranks whose bits are set in `receivers`, and receives from those in
 * `senders`. All ranks must call it. `fds` gets -1 for the other ranks, and needs fds_close even
 * after a failure. */
opdock_status fds_exchange(const opdock_job *job, const opdock_setup *setup, int own_fd,
                           uint32_t receivers, uint32_t senders, int fds[MAX_RANKS]);
void fds_close(const int fds[MAX_RANKS]);

/* ---- occupancy.c ---- */

/* Each transport of a rank calls this. `multiprocessors` is how many SMs the process may fill. */
opdock_status occupancy_join(const opdock_job *job, int32_t multiprocessors,
                             struct occupancy_share **joined);
/* Accepts NULL. */
void occupancy_leave(struct occupancy_share *occupancy);
/* Whether no other rank or communicator of the process is on the GPU. */
bool occupancy_is_alone(const struct occupancy_share *occupancy);
/* Returns how many of the `wanted` blocks one launch on the stream may have. */
int32_t occupancy_max_blocks(struct occupancy_share *occupancy, int64_t wanted,
                             cudaStream_t stream);

/* ---- multicast.c ---- */

extern const opdock_transport multicast_transport;
const char *multicast_available(const opdock_job *job);
const char *multicast_refusal(const opdock_job *job);

/* ---- nccl_transport.c, nccl.c ---- */

extern const opdock_transport nccl_transport;
opdock_status nccl_run(const opdock_job *job, enum op op);

#endif
