/* What the host tells the collectives' kernels, and where it finds them. */
#ifndef OPDOCK_CUDA_COLLECTIVE_WORK_H
#define OPDOCK_CUDA_COLLECTIVE_WORK_H

#include <opdock/sdk/collective.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    RANKS = OPDOCK_NODE_RANKS,
    VECTOR_BYTES = 16,
    MOST_THREADS = 1024, /* which fill a multiprocessor */
    MOST_TEAM = 512,     /* threads to a row, and to a block of push_norm */
    MOST_BLOCKS = 256,
    MOST_ITEMS = 1 << 26, /* of a launch that counts them in 32 bits */
    HELD = 4,             /* vectors of a row that a thread keeps in registers */
    QK_HELD = 6,          /* the same in qk_norm, which has registers to spare */
    STEP_BITS = 20        /* of a ticket; the number of the call is above them */
};

/* The start of a rank's workspace, where the others write to it. */
struct control {
    uint64_t arrivals; /* of this rank's blocks: each call adds 1 << STEP_BITS in all */
    uint64_t fault;
    uint64_t unused[14];
    uint64_t heralds[2][RANKS];         /* by the call's parity */
    uint64_t flags[MOST_BLOCKS][RANKS]; /* the last ticket of the same block of each rank */
};

/* In the host's memory. */
struct notices {
    uint64_t fault;
    uint64_t marks; /* for NCCL: odd while a call is under way */
};

/* An inbox has a part for each parity and sender, and a stage one for each parity. */
struct peers {
    int32_t rank, ranks;
    uint32_t others; /* a bit for each */
    int32_t inbox_vectors;
    bool alone;                      /* on its GPU */
    struct control *controls[RANKS]; /* each followed by its inbox */
    char *stages[RANKS];
    char *multicast; /* the address of all stages at once, which a struct control comes before */
    struct notices *notices;
    int64_t stage_vectors; /* of a part */
    uint64_t timeout_ns;
};

/* Rows, or for all_reduce one row. Strides are in bytes. */
struct tensor {
    char *first;
    int64_t pitch, step, width;
    int16_t size;
    int16_t first_run, run_count; /* no runs if `pitch` and `step` say all */
};

enum { X, RESIDUAL, WEIGHT, OUT, R };
enum { QK_IN = 0, QK_WEIGHT = 2, QK_OUT = 4, TENSORS = 6 }; /* q's, and then k's */

/* What a kernel does where NCCL, and not the kernel, exchanges. */
enum phase { WHOLE, BEFORE, BETWEEN, AFTER };

struct rows {
    int64_t vectors;   /* of one */
    int32_t team_log2; /* of the threads that share one */
    float share_f32;
    double share; /* 1 over the elements of which the mean is taken */
};

struct collective_work {
    /* A kernel needs these first, and here they share a cache line with the start of `peers`. */
    int32_t first_block; /* of this launch, where a grid takes several; the herald is -1 */
    int32_t blocks;      /* that work, in the whole grid */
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
enum { MOST_RUNS = 4 * 40 };

struct strided_work {
    struct collective_work work;
    opdock_run runs[MOST_RUNS];
};

/* Those before LOCAL_NORM exchange through `peers`, and have the herald's block before the rest. */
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
    RESTAGE,
    MARK,
    KERNELS
};

/* NULL where the file has no such kernel. A plain one takes a collective_work. */
typedef const void *kernel_finder(enum kernel kernel, opdock_type type, bool strided);
kernel_finder find_sum_kernel, find_norm_kernel, find_engine_kernel;

#ifdef __cplusplus
}
#endif
#endif
