/* The arguments of the kernel that sums moe's experts. Strides are in bytes. */
#ifndef OPDOCK_XPU_EXPERTS_KERNEL_ARGS_H
#define OPDOCK_XPU_EXPERTS_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "runs/kernel_args.h"
#endif

struct by_token {
    struct view view;
    int64_t token;
};

struct combine_args {
    struct by_token out, results, weights, ids;
    int64_t result_slot; /* the stride between a token's results */
    int64_t tokens, slots, experts, hidden;
    int64_t first; /* the index of this launch's first work-group */
};

#endif
