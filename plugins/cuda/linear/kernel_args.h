/* The arguments of linear's kernels. Strides are in bytes. */
#ifndef OPDOCK_CUDA_LINEAR_KERNEL_ARGS_H
#define OPDOCK_CUDA_LINEAR_KERNEL_ARGS_H

#include "row_loop.h"
#include "weights/format.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- general: a bare product of any strides ---- */

enum { GENERAL_OUT, GENERAL_X };
enum { GENERAL_TILE = 64, GENERAL_THREADS = 256 };

struct general_args {
    struct row_batch batch; /* of tokens */
    const char *weight;
    int64_t row_stride, column_stride;
    int64_t rows, depth;
};

const void *general_product_kernel(opdock_type type);

/* ---- skinny: see skinny.cuh ---- */

enum { SKINNY_WARPS_LOG2 = 3, SKINNY_WARPS = 8, SKINNY_THREADS = 256, MAX_SLOTS = 6 };
/* After each token's line of x, in bytes, and of sums, in floats: they keep banks apart. */
enum { X_PADDING = 16, SUMS_PADDING = 4 };

/* A matrix of floats, or a vector as one row. `first` is NULL if it is absent. */
struct operand {
    char *first;
    int64_t row_stride, column_stride;
    opdock_type type;
};

/* How a call is cut among blocks and warps. */
struct skinny_cut {
    int32_t passes, pass_tokens; /* a block takes the tokens of one pass */
    int32_t parts_log2;          /* of K, which the blocks of a cluster take */
    int32_t tiles, longer;       /* of the result for a block; the first `longer` take one more */
    int32_t row_warps_log2;      /* of the warps that take different tiles; the others split K */
    int32_t rounds, stages;      /* a round takes the warps' tiles through so many stages of K */
    int32_t admit_stage; /* of all rounds' stages, the one that lets the next kernel start */
    int32_t team_log2;   /* of the threads that share a token of x */
};

/* Sizes and offsets in a block's shared memory. First comes the ring, whose slots have each warp's
 * tiles. A tile has its values, the records of its groups, and that of its super-group. */
struct skinny_memory {
    int32_t slots, slot_bytes, tile_bytes, groups_bytes;
    int32_t x_start, x_pitch;
    int32_t x_stages; /* that the window of x holds: all of them, or else one for each slot */
    int32_t sums_start, sums_pitch; /* the sums of a single round take the ring's place */
    int32_t squares_start;
};

struct skinny_args {
    /* The weight, and what its activation is multiplied by. They differ only in their addresses
     * and row strides. `rows` is the width of the result. */
    struct planes weights[2];
    struct operand biases[2];
    struct operand x, norm_weight, residual, out;
    int64_t tokens;
    int32_t gate_log2; /* 1 if there is a second weight, and else 0 */
    int32_t activation;
    bool constant, normalises;
    bool plain_factors; /* there are scales, and they and any offsets are what is multiplied in */
    float eps, weight_offset;
    struct skinny_cut cut;
    struct skinny_memory memory;
};

struct skinny_kernel {
    const void *function;
    int32_t tiles;  /* of a warp */
    int32_t octets; /* of tokens, at most */
    int32_t chunks; /* of each tile in a stage */
    bool paired;    /* two of its blocks fit in a multiprocessor's registers */
};

enum { MAX_PASS_TOKENS = 64 };

/* These multiply in the type that they name. */
struct skinny_kernel skinny_kernel_f16(enum coding coding, int64_t pass_tokens);
struct skinny_kernel skinny_kernel_bf16(enum coding coding, int64_t pass_tokens);

#ifdef __cplusplus
}
#endif
#endif
