/* Reads and writes rows of any stride and dtype, for kernels that want contiguous elements. */
#ifndef OPDOCK_CPU_STRIDED_H
#define OPDOCK_CPU_STRIDED_H

#include "isa.h"

#include <opdock/sdk/linear.h>

/* Evenly spaced elements. `at` is NULL for a tensor that is absent. */
struct strided {
    char *at;
    int64_t stride; /* in bytes */
    opdock_type type;
};

static inline struct strided contiguous(void *at, opdock_type type) {
    return (struct strided){at, opdock_type_size(type), type};
}

static inline bool is_contiguous(struct strided row) {
    return row.stride == opdock_type_size(row.type);
}

/* The elements from the `first`th on. */
static inline struct strided strided_from(struct strided row, int64_t first) {
    row.at += first * row.stride;
    return row;
}

/* A row along the last axis. The tensor may be NULL or absent. */
static inline struct strided strided_row(const opdock_arg *tensor, int64_t row) {
    if (!tensor || !opdock_is_tensor(tensor) || !tensor->count)
        return (struct strided){NULL, 0, OPDOCK_F32};
    const int64_t size = opdock_type_size(tensor->type);
    const int32_t last = tensor->ndim - 1;
    const int64_t offset = last == 1 ? row * tensor->strides[0] : opdock_row_offset(tensor, row);
    return (struct strided){tensor->first + offset * size,
                            tensor->shape[last] > 1 ? tensor->strides[last] * size : size,
                            tensor->type};
}

static inline int64_t index_by_offset(const opdock_arg *tensor, int64_t offset) {
    return tensor->type == OPDOCK_I32 ? ((const int32_t *)tensor->first)[offset]
                                      : ((const int64_t *)tensor->first)[offset];
}

/* An element of a vector, or of a matrix, of i32 or i64. */
static inline int64_t index_at(const opdock_arg *vector, int64_t i) {
    return index_by_offset(vector, i * vector->strides[0]);
}

static inline int64_t pair_index_at(const opdock_arg *matrix, int64_t row, int64_t column) {
    return index_by_offset(matrix, row * matrix->strides[0] + column * matrix->strides[1]);
}

/* Copies elements, and converts them by copy's rules. One of the two rows must be contiguous. */
void strided_copy(const struct isa *isa, struct strided to, struct strided from, int64_t count);

#endif
