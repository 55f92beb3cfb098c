/* The argument of the kernels of the norms and of softmax. */
#ifndef OPDOCK_CUDA_NORM_KERNEL_ARGS_H
#define OPDOCK_CUDA_NORM_KERNEL_ARGS_H

#include "vectors.h"

#ifdef __cplusplus
extern "C" {
#endif

enum norm_kind { RMSNORM, ADD_RMSNORM, LAYERNORM, SOFTMAX };
enum { NORM_OUT, NORM_X, NORM_RESIDUAL, NORM_SUM };
enum { NORM_MAX_TEAM = 512, NORM_HELD_PACKS = 4, NORM_PACK_BYTES = 16 };

struct norm_args {
    struct row_batch batch;
    struct float_vector weight, bias;
    int32_t team_log2;
    uint32_t early_blocks;
    int64_t width;
    double eps, weight_offset;
};

/* A pack is NORM_PACK_BYTES if `wide`, and else one element. `plain_packs` is 0, or for a call that
 * `is_plain` in impls.c allows, how many a thread has. */
const void *norm_kernel(enum norm_kind kind, opdock_type type, bool wide, int plain_packs);

#ifdef __cplusplus
}
#endif
#endif
