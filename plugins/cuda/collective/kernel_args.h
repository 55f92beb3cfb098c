/* The collective kernels' arguments, and the layout of the memory that ranks share.
 *
 * A rank's workspace is a `struct control`, an inbox and a stage. Other ranks write their data into
 * the inbox. The stage is a staging buffer, where a rank puts its data for the others. */
#ifndef OPDOCK_CUDA_COLLECTIVE_KERNEL_ARGS_H
#define OPDOCK_CUDA_COLLECTIVE_KERNEL_ARGS_H

#include <opdock/sdk/collective.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MAX_RANKS = OPDOCK_NODE_RANKS,
    VECTOR_BYTES = 16,
    MAX_THREADS = 1024,     /* a block of this size fills an SM */
    MAX_TEAM_THREADS = 512, /* per row, and per block of push_norm */
    MAX_BLOCKS = 256,
    MAX_ITEMS = 1 << 26, /* in a launch that counts them in 32 bits */
    HELD = 4,            /* vectors of a row that a thread keeps in registers */
    QK_HELD = 6,         /* the same in qk_norm, which has registers to spare */
    STEP_BITS = 20       /* low bits of a ticket count barriers, and the rest count grids */
};

/* The start of a rank's workspace. The other ranks write to it. */
struct control {
    uint64_t arrivals; /* counts this rank's blocks; each grid adds 1 << STEP_BITS in all */
    uint64_t fault;
    uint64_t unused[14];
    uint64_t signatures[2][MAX_RANKS];     /* from each rank's sync block, by call parity */
    uint64_t flags[MAX_BLOCKS][MAX_RANKS]; /* the last ticket of the same block of each rank */
};

/* Kernels report to the host through this, in mapped host memory. */
struct host_status {
    uint64_t fault;
    uint64_t progress; /* for NCCL: odd while a call is under way */
};

/* The ranks' workspaces. An inbox has a part for each call parity and sender, and a stage has one
 * for each parity. */
struct peers {
    int32_t rank, ranks;
    uint32_t others; /* a bit for each other rank */
    int32_t inbox_vectors;
    bool alone;                          /* no other rank shares this GPU */
    struct control *controls[MAX_RANKS]; /* each followed by its inbox */
    char *stages[MAX_RANKS];
    char *multicast; /* the multicast address of all stages; a struct control precedes it */
    struct host_status *host_status;
    int64_t stage_vectors; /* of a part */
    uint64_t timeout_ns;
};

/* A tensor as rows; all_reduce has one row. Strides are in bytes. */
struct tensor {
    char *first;
    int64_t pitch, step, width;
    int16_t size;
    int16_t first_run, run_count; /* no runs if `pitch` and `step` say all */
};

enum { X, RESIDUAL, WEIGHT, OUT, R };
enum { QK_IN = 0, QK_WEIGHT = 2, QK_OUT = 4, TENSORS = 6 }; /* q's, and then k's */

/* A FUSED kernel exchanges data itself. The other phases run around NCCL's calls; AFTER_GATHER
 * follows the all-gather of the signatures. */
enum phase { FUSED, BEFORE_NCCL, AFTER_GATHER, AFTER_NCCL };

struct rows {
    int64_t vectors;   /* in a row */
    int32_t team_log2; /* of the threads that share a row */
    float inverse_width_f32;
    double inverse_width; /* 1 / the number of elements in the mean */
};

struct collective_args {
    /* A kernel reads these first, and here they share a cache line with the start of `peers`. */
    int32_t first_block; /* of this launch, if a grid takes several; the sync block is -1 */
    int32_t blocks;      /* worker blocks in the whole grid */
    struct peers peers;
    uint64_t signature;
    int64_t first, count; /* the vectors or rows of this grid */
    int32_t round;        /* how many of them a block of two-shot takes at once */
    int32_t parts;        /* the blocks that share a row in push_norm */
    int32_t q_blocks;     /* of qk_norm; the rest take k */
    struct rows rows[2];  /* x's, or q's and k's */
    float eps_f32;
    double eps;
    int32_t phase;
    bool widen; /* 16-bit integers travel as 32 */
    struct tensor tensors[TENSORS];
};

/* Enough for four tensors of up to 2^40 elements. */
enum { MAX_RUNS = 4 * 40 };

struct strided_args {
    struct collective_args base;
    opdock_run runs[MAX_RUNS];
};

/* Kernels before LOCAL_NORM exchange data through `peers`, and their grids start with a sync block,
 * which exchanges the call's signature: see call.cuh. */
enum kernel {
    PUSH,
    PULL,
    TWO_SHOT,
    MULTICAST,
    PUSH_NORM,
    PULL_NORM,
    TWO_SHOT_NORM,
    QK_NORM,
    LOCAL_NORM,
    STAGE_COPY,
    PROGRESS,
    KERNEL_COUNT
};

/* Returns NULL if the file has no such kernel. A strided kernel takes strided_args, and the others
 * take collective_args. */
typedef const void *kernel_finder(enum kernel kernel, opdock_type type, bool strided);
kernel_finder find_sum_kernel, find_norm_kernel, find_nccl_kernel;

#ifdef __cplusplus
}
#endif
#endif
