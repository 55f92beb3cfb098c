/* The arguments of linear's kernels. Strides are in bytes. */
#ifndef OPDOCK_CUDA_LINEAR_KERNEL_ARGS_H
#define OPDOCK_CUDA_LINEAR_KERNEL_ARGS_H

#include "experts/kernel_args.h"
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

/* ---- skinny and wide: see skinny.cuh and wide.cu ---- */

/* The warps that multiply. A few more copy. */
enum { SKINNY_WARPS_LOG2 = 3, SKINNY_WARPS = 8, SKINNY_THREADS = 256, MAX_SLOTS = 8 };
enum { BARRIERS_BYTES = 16 * (MAX_SLOTS + 1) };
/* After each token's line of x, in bytes, and of sums, in floats: they keep banks apart. */
enum { X_PADDING = 16, SUMS_PADDING = 4 };

/* A matrix of floats, or a vector as one row. `first` is NULL if it is absent. */
struct operand {
    char *first;
    int64_t row_stride, column_stride;
    opdock_type type;
    bool in_quads; /* each four columns are one aligned access */
};

/* How a call is cut among blocks and warps. With ids, a token is one of their pairs. */
struct skinny_cut {
    int32_t passes, pass_tokens; /* a block takes the tokens of one pass */
    int32_t bands;               /* and a band of the result's columns */
    int32_t tiles, longer;       /* in a band; the first `longer` have one more */
    int32_t parts_log2;          /* of K, which the blocks of a cluster take */
    int32_t row_warps_log2;      /* of the warps that take different tiles; the others split K */
    int32_t rounds, stages;      /* a round takes the warps' tiles through so many stages of K */
    int32_t team_log2;           /* of the threads that share a token of x */
    int32_t quads_log2;          /* of those that share a token of the result */
};

/* Sizes and offsets in a block's shared memory. First comes the ring, whose slots have each warp's
 * tiles. A tile has its values, the records of its groups, and that of its super-group. */
struct skinny_memory {
    int32_t slots, slot_bytes, tile_bytes, groups_bytes;
    int32_t x_start, x_pitch;
    int32_t x_stages; /* that the window of x holds: all of them, or else one for each slot */
    int32_t sums_start, sums_pitch; /* the sums of a single round take the ring's place */
    int32_t squares_start, barriers_start;
};

/* Scales, and offsets if there are any, that have code of their own: those of the dtype that is
 * multiplied in, and bytes with super-factors of f16. */
enum factor_kind { PLAIN_FACTORS, BYTE_FACTORS, OTHER_FACTORS };

/* Where linear_qkv's next weight starts: the rows from this one on lie so many bytes further. */
enum { VALUES_PLANE, GROUPS_PLANE, SUPERS_PLANE };
struct seam {
    int64_t row, shifts[3];
};

/* What a block needs first comes first, as each cache line of this costs it a miss. */
struct skinny_args {
    struct skinny_cut cut;
    struct skinny_memory memory;
    int32_t half; /* of the multiprocessor, 0 or 1, which kernels take in turn */
    int32_t row_bytes, prefetch_bytes; /* see skinny_relay.cuh */
    int32_t tokens;
    int32_t gate_log2; /* 1 if there is a second weight, and else 0 */
    int32_t activation;
    enum factor_kind factors;
    bool constant, normalises, has_ids;
    bool has_final_ids; /* which no kernel in flight can still write */
    float eps, weight_offset;
    int32_t x_slots; /* how many tokens share a row of x */
    struct seam seams[2];
    const float *largest_scales[3]; /* of all the weights, which may repeat */
    /* The weight, and what its activation is multiplied by. They differ only in their addresses
     * and strides. `rows` is the width of the result. */
    struct planes weights[2];
    int64_t matrix_strides[2]; /* in bytes, or in tiles if the weights are quantised */
    struct operand x, out, norm_weight, residual, biases[2];
    struct expert_groups groups;
};

struct skinny_kernel {
    const void *function;
    int32_t tiles;  /* of a warp */
    int32_t octets; /* of tokens, at most */
    int32_t chunks; /* of each tile in a stage */
    int32_t threads;
    bool paired; /* two of its blocks fit in a multiprocessor's registers */
};

enum { MAX_PASS_TOKENS = 64, WIDE_TOKENS = 128, WIDE_ALIGNMENT = 1024 };

/* These multiply in the type that they name. */
struct skinny_kernel skinny_kernel_f16(enum coding coding, int64_t pass_tokens);
struct skinny_kernel skinny_kernel_bf16(enum coding coding, int64_t pass_tokens);
struct skinny_kernel wide_kernel(enum coding coding, opdock_type type, int32_t tiles);

/* Writes x as wide reads it: rows of whole chunks, in 16 bits and in the order of the products. */
struct arrange_args {
    struct operand x;
    char *to;
    int64_t pieces; /* of 16 bytes, with a thread for each */
    int32_t depth, row_pieces;
};

const void *arrange_kernel(opdock_type type);

#ifdef __cplusplus
}
#endif
#endif
