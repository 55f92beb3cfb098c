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

enum { MAX_SLOTS = 10, MAX_STAGE_CHUNKS = 4, SUMS_PADDING = 4 };

/* A matrix of floats, or a vector as one row. `first` is NULL if it is absent. */
struct operand {
    char *first;
    int64_t row_stride, column_stride;
    opdock_type type;
};

/* How a call is cut among blocks and warps. */
struct skinny_cut {
    int32_t passes, pass_tokens; /* a block takes the tokens of one pass */
    int32_t parts;               /* of K, which the blocks of a cluster take */
    int32_t row_warps, depth_warps;
    int32_t columns;     /* of the result, that a block makes */
    int32_t stages;      /* that a block goes through */
    int32_t admit_stage; /* at which it lets the next kernel start */
    int32_t team_log2;   /* of the threads that share a token of x */
};

/* Sizes and offsets in a block's shared memory. The ring has `slots` stages. A stage has a line of
 * x for each token, one of the norm's weight, and then each warp's tiles. A tile has its values,
 * the records of its groups, and that of its super-group. */
struct skinny_memory {
    int32_t slots, stage_bytes;
    int32_t line_bytes, norm_start, norm_bytes, tiles_start;
    int32_t tile_bytes, groups_bytes;
    int32_t
        chunk_records[MAX_STAGE_CHUNKS]; /* where each chunk's first record starts among those */
    int32_t staged_start;  /* of x as it is multiplied, if that differs from x; else 0 */
    int32_t squares_start; /* after the sums, which take the ring's place at the end */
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
    bool constant;
    float eps, weight_offset;
    struct skinny_cut cut;
    struct skinny_memory memory;
};

struct skinny_kernel {
    const void *function;
    int32_t tiles;  /* of a warp */
    int32_t tokens; /* the most in a pass */
    int32_t chunks; /* of each tile in a stage */
    int32_t max_warps;
    bool narrow; /* it can normalise and round x, and two of its blocks fit in the registers */
};

enum { MAX_PASS_TOKENS = 64 };

/* These multiply in the type that they name. */
struct skinny_kernel skinny_kernel_f16(enum coding coding, int64_t pass_tokens);
struct skinny_kernel skinny_kernel_bf16(enum coding coding, int64_t pass_tokens);

#ifdef __cplusplus
}
#endif
#endif
