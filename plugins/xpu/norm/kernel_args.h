/* The arguments of the kernel of the norms and softmax. */
#ifndef OPDOCK_XPU_NORM_KERNEL_ARGS_H
#define OPDOCK_XPU_NORM_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "runs/kernel_args.h"
#endif

enum { OUT, X, R, RESIDUAL };                      /* the operands of `rows` */
enum { RMSNORM, ADD_RMSNORM, LAYERNORM, SOFTMAX }; /* the first three as opdock_norm_op */

struct norm_args {
    struct view out, x, r, residual, bias;
    struct norm norm;
    int64_t width;
    uint32_t lanes_log2, op;
    struct row_axes rows;
};

#endif
