/* One of oneDNN's matrix products, on one thread: out = x weight' + bias. */
#ifndef OPDOCK_ONEDNN_MATMUL_H
#define OPDOCK_ONEDNN_MATMUL_H

#include "library.h"

#include <opdock/types.h>

enum operand { X, WEIGHT, BIAS, OUT, SCRATCH, OPERANDS };

/* Every tensor is contiguous along its rows. Strides are in elements. */
struct matmul_shape {
    opdock_type type, bias_type; /* OPDOCK_TYPE_COUNT for no bias */
    int64_t tokens, columns, depth;
    int64_t x_stride, weight_stride, out_stride;
};

/* All zeros before it is described, and safe to destroy at any stage. */
struct matmul {
    struct matmul_shape shape;
    dnnl_engine_t engine;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    const char *kernel; /* oneDNN's name for it */
    size_t scratch_bytes;
};

dnnl_status_t matmul_describe(struct matmul *matmul, const struct matmul_shape *shape);
/* Generates its code, or finds that in oneDNN's cache. */
dnnl_status_t matmul_compile(struct matmul *matmul);
/* Any number of threads may run it at once, each with its own scratch. */
dnnl_status_t matmul_run(const struct matmul *matmul, char *const addresses[OPERANDS]);
void matmul_destroy(struct matmul *matmul);

#endif
