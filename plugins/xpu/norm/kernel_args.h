/* The arguments of the rmsnorm kernel. */
#ifndef OPDOCK_XPU_NORM_KERNEL_ARGS_H
#define OPDOCK_XPU_NORM_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "runs/kernel_args.h"
#endif

enum { OUT, X }; /* the operands of `rows` */

struct rmsnorm_args {
    struct view out, x;
    struct norm norm;
    int64_t width;
    uint32_t lanes_log2, unused;
    struct row_axes rows;
};

#endif
