/* The argument of sample's kernel. Strides are in bytes. */
#ifndef OPDOCK_CUDA_SAMPLE_KERNEL_ARGS_H
#define OPDOCK_CUDA_SAMPLE_KERNEL_ARGS_H

#include "row_loop.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { SAMPLE_WARPS = 16, SAMPLE_THREADS = 512, SAMPLE_MAX_PARTS_LOG2 = 3 };
enum { SAMPLE_TILE = 128 };              /* logits that a warp reads at once */
enum { SAMPLE_HEADER_BYTES = 11 << 10 }; /* of shared memory, before the block's logits */
enum { SAMPLE_WEIGHT_BITS = 44 };
enum { MAX_SHORT_K = 112 }; /* nearer to the 128 groups, their bound lets too many logits pass */

enum { UNIFORM, TEMPERATURE, TOP_K, TOP_P, MIN_P, SAMPLE_OPTIONS };

/* A value for each row, or `number` for all if `first` is NULL. */
struct row_option {
    const char *first;
    int64_t stride;
    opdock_type type;
    double number;
};

struct sample_args {
    const char *logits;
    int64_t row_stride, column_stride;
    char *out;
    int64_t out_stride;
    struct row_option options[SAMPLE_OPTIONS];
    /* Weights are integers, so their sums are exact in any order. This is that of the best logit:
     * 2^SAMPLE_WEIGHT_BITS, or less if a row's sum needs the room. */
    float best_weight;
    int32_t width;
    int32_t parts_log2;  /* of a row, which the blocks of a cluster take */
    int32_t span;        /* adjacent logits of each warp, in whole pairs of tiles */
    int32_t wave_blocks; /* about so many run at once, in whole rows */
    uint32_t grain;      /* the least step between the bits of two logits, as f32 */
    /* Every row has a short top_k, and the logits are copied only if ties overflow its list. */
    bool copies_late;
    char *spill; /* holds each block's logits if shared memory cannot, or is NULL */
};

const void *sample_kernel(opdock_type type);

#ifdef __cplusplus
}
#endif
#endif
