/* The argument of rmsnorm's kernel. */
#ifndef OPDOCK_CUDA_NORM_KERNEL_ARGS_H
#define OPDOCK_CUDA_NORM_KERNEL_ARGS_H

#include "row_loop.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { NORM_OUT, NORM_X };
enum { NORM_MAX_TEAM = 512, NORM_HELD_PACKS = 4, NORM_PACK_BYTES = 16 };

struct rmsnorm_args {
    struct row_batch batch;
    const char *weight; /* or NULL */
    int64_t weight_stride;
    opdock_type weight_type;
    bool weight_in_packs; /* it has the dtype of x, and is contiguous and aligned */
    int32_t team_log2;
    int64_t width;
    double eps, weight_offset;
};

/* A pack is NORM_PACK_BYTES if `wide`, and else one element. */
const void *rmsnorm_kernel(opdock_type type, bool wide);

#ifdef __cplusplus
}
#endif
#endif
