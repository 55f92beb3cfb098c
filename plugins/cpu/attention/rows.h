/* Moves rows between the tensors and a kernel's scratch. */
#ifndef OPDOCK_CPU_ATTENTION_ROWS_H
#define OPDOCK_CPU_ATTENTION_ROWS_H

#include "kernels.h"
#include "pointwise/kernels.h"
#include "real.h"

#include <float.h>

enum { ROW_MAX, TOTAL, SUMS }; /* the layout of a row's partial result */

/* One operand of a matrix product, in a tensor or in scratch. The steps are strides in bytes. */
struct matrix {
    const char *at;
    int64_t rows, depth; /* depth is the axis that the product sums over */
    int64_t row_step, step;
};

INLINE struct matrix keys_of(const struct block *block, int64_t first, int64_t count) {
    const opdock_heads k = block->plan->k;
    return (struct matrix){block->k + first * k.row, count, block->plan->depth, k.row, k.column};
}

INLINE struct matrix values_of(const struct block *block, int64_t first, int64_t count) {
    const opdock_heads v = block->plan->v;
    return (struct matrix){block->v + first * v.row, block->plan->value_depth, count, v.column,
                           v.row};
}

/* A bump allocator for a task's scratch. Starting from 0, it measures the size. Each array is
 * followed by a spare cache line. */
INLINE real *alloc_reals(uintptr_t *scratch, int64_t count) {
    const uintptr_t start = *scratch;
    *scratch += (uintptr_t)(round_up(count * REAL_BYTES, LINE_BYTES) + LINE_BYTES);
    return (real *)start;
}

INLINE double *alloc_doubles(uintptr_t *scratch, int64_t count) {
    return (double *)alloc_reals(scratch, count * (int64_t)sizeof(double) / REAL_BYTES);
}

INLINE void copy_sized(char *to, int64_t to_step, const char *from, int64_t step, int64_t count,
                       size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * step, size);
}

static inline void copy_elements(void *to, int64_t to_step, const void *from, int64_t step,
                                 int64_t count, int size) {
    if (to_step == size && step == size) {
        memcpy(to, from, (size_t)(count * size));
        return;
    }
    switch (size) {
    case 1: copy_sized(to, to_step, from, step, count, 1); return;
    case 2: copy_sized(to, to_step, from, step, count, 2); return;
    case 4: copy_sized(to, to_step, from, step, count, 4); return;
    default: copy_sized(to, to_step, from, step, count, 8);
    }
}

/* Reads strided elements as reals, and pads the last vector with zeros. */
INLINE void read_reals(real *to, opdock_type type, const char *from, int64_t step, int64_t count) {
    const int size = type == REAL_TYPE ? REAL_BYTES : 2;
    for (int64_t i = 0; i < count; i += LANES) {
        real gathered[LANES];
        if (step != size)
            copy_elements(gathered, size, from + i * step, step, least_of(count - i, LANES), size);
        store(to + i,
              load_as_reals(type, step == size ? from + i * step : (char *)gathered, count - i));
    }
}

/* Writes one row of the output. `spare` must have room for the row. */
static inline void write_row(const struct block *block, int32_t row, const real *from,
                             real *spare) {
    const opdock_attention_plan *plan = block->plan;
    const int size = opdock_type_size(plan->type);
    if (plan->type != REAL_TYPE) {
        const bool contiguous = plan->out.column == size;
        FOR_ISA(convert)
        (contiguous ? block->out[row] : (char *)spare, plan->type, from, REAL_TYPE,
         plan->value_depth);
        if (contiguous)
            return;
        from = spare;
    }
    copy_elements(block->out[row], plan->out.column, from, size, plan->value_depth, size);
}

/* Converts contiguous mask elements to the biases that are added to scores. A finite bias stays
 * finite. */
static inline void read_biases(real *to, opdock_type type, const void *from, int64_t count) {
    if (type == REAL_TYPE) {
        memcpy(to, from, (size_t)count * sizeof *to);
    } else if (type == OPDOCK_BOOL) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            to[i] = ((const uint8_t *)from)[i] ? 0 : MASKED;
    } else if (type == OPDOCK_F64) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            const double bias = ((const double *)from)[i];
            const double lowest = bias == -INFINITY ? bias : -FLT_MAX;
            const double highest = bias == INFINITY ? bias : FLT_MAX;
            to[i] = (real)(bias < lowest ? lowest : bias > highest ? highest : bias);
        }
    } else {
        FOR_ISA(convert)(to, REAL_TYPE, from, type, count);
    }
}

#endif
