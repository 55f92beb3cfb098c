/* The arguments of the kernels of pack, unpack and quantize. */
#ifndef OPDOCK_XPU_WEIGHTS_KERNEL_ARGS_H
#define OPDOCK_XPU_WEIGHTS_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "planes.h"
#endif

/* A packed weight, and a tensor [matrices, rows, length] that goes into it or comes out of it. Each
 * work-item takes one item of one row. */
struct transfer_args {
    struct weight weight;
    int64_t packed_start;
    struct view tensor;
    int64_t matrix_stride, row_stride;
    int64_t matrices, rows, length, row_items;
    int64_t first;   /* the index of this launch's first work-group */
    uint32_t factor; /* which one pack_factors moves */
    uint32_t checks; /* pack_values only looks for values that do not fit */
};

/* A check leaves a word for each span of 2^SPAN_LOG2 values. It holds the place in the span of the
 * first value that does not fit, and below that the value's byte. If all fit, it stays all ones. */
enum { SPAN_LOG2 = 23 };

enum { Q, WEIGHT, SCALES, OFFSETS }; /* the operands of `groups` */

struct quantize_args {
    struct view q, weight;
    int64_t scale_start, offset_start, length;
    float top, step; /* q's greatest value; the scale for a reach of 1 from the group's middle */
    uint32_t lanes_log2, unused;
    struct row_axes groups;
};

#endif
