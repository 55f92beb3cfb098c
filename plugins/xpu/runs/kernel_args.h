/* How the kernels of norms, weights and linear see a tensor: as rows along its last axis, which
 * they move in runs of RUN elements. */
#ifndef OPDOCK_XPU_RUNS_KERNEL_ARGS_H
#define OPDOCK_XPU_RUNS_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "axis.h"
#endif

enum { RUN = 8 };
enum { ABSENT = 13 }; /* the type of what a call lacks, as OPDOCK_TYPE_COUNT */

/* A tensor's first row. Offsets and strides are in bytes. */
struct view {
    int64_t start, step;
    uint32_t type;
    uint32_t aligned; /* every row consists of whole runs, each of which is an aligned vector */
};

/* The axes that number the rows of several tensors, innermost first. */
struct row_axes {
    int64_t offset[OPDOCK_LOOP_OPERANDS];
    uint32_t count, ndim;
    struct axis axes[FEW_AXES];
};

/* An RMS norm. */
struct norm {
    struct view weight;
    uint64_t eps, weight_offset; /* the bits of a NUMBER */
};

#endif
