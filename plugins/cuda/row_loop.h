/* Walks the rows of tensors that have the same shape but for their last axis, at any strides. */
#ifndef OPDOCK_CUDA_ROW_LOOP_H
#define OPDOCK_CUDA_ROW_LOOP_H

#include "plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { BATCH_AXES = 3 };

/* The rows that one launch takes. Strides are in bytes. */
struct row_batch {
    char *first[OPDOCK_LOOP_OPERANDS];
    int64_t column_strides[OPDOCK_LOOP_OPERANDS];
    int64_t rows;
    int32_t ndim;
    opdock_axis axes[BATCH_AXES]; /* innermost first */
};

/* Axes that do not fit in a kernel's argument are walked by the host, with a launch for each. */
struct row_loop {
    opdock_loop loop;
    struct row_batch batch; /* the first */
    int64_t batches;
};

/* Operand 0 is an output, and must not be empty. */
void row_loop_plan(struct row_loop *plan, const opdock_arg *const *operands, int count);
struct row_batch row_loop_batch(const struct row_loop *plan, int64_t index);
/* Whether each of the operand's rows can be loaded 16 bytes at a time. */
bool row_loop_is_aligned(const struct row_loop *plan, int operand, opdock_type type);

/* In bytes, along the last axis. That of an axis too short to have one is an element's size. */
static inline int64_t vector_stride(const opdock_arg *tensor) {
    const int32_t last = tensor->ndim - 1;
    return (tensor->shape[last] > 1 ? tensor->strides[last] : 1) * opdock_type_size(tensor->type);
}

/* In bytes, and 0 for an axis too short to have one. */
static inline int64_t byte_stride(const opdock_arg *tensor, int32_t axis) {
    return tensor->shape[axis] > 1 ? tensor->strides[axis] * opdock_type_size(tensor->type) : 0;
}

/* Whether the tensor's first row can be loaded 16 bytes at a time. */
static inline bool is_aligned_vector(const opdock_arg *tensor) {
    return vector_stride(tensor) == opdock_type_size(tensor->type) &&
           (uintptr_t)tensor->first % 16 == 0;
}

#ifdef __cplusplus
}
#endif

#ifdef __CUDACC__
#include "common.cuh"

/* The first element of the row, in each operand. */
DEVICE Pack<char *, OPDOCK_LOOP_OPERANDS> row_starts(const row_batch &batch, int64_t row) {
    Pack<char *, OPDOCK_LOOP_OPERANDS> starts;
    EACH (i, OPDOCK_LOOP_OPERANDS)
        starts.at[i] = batch.first[i];
#pragma unroll 1
    for (int axis = 0; axis < batch.ndim; axis++) {
        const int64_t outer = axis + 1 < batch.ndim ? row / batch.axes[axis].length : 0;
        EACH (i, OPDOCK_LOOP_OPERANDS)
            starts.at[i] += (row - outer * batch.axes[axis].length) * batch.axes[axis].stride[i];
        row = outer;
    }
    return starts;
}
#endif
#endif
