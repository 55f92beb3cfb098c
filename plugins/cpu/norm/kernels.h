/* The norms, which are compiled once for each instruction set. */
#ifndef OPDOCK_CPU_NORM_KERNELS_H
#define OPDOCK_CPU_NORM_KERNELS_H

#include "row_runs.h"
#include "strided.h"

/* What all rows of a call share. */
struct norm {
    const struct isa *isa;
    int64_t width;
    struct strided weight, bias; /* may be absent */
    double eps, weight_offset;
    bool stream; /* use non-temporal stores where a row is aligned for them */
};

enum norm_tensor { NORM_OUT, NORM_X, NORM_R, NORM_RESIDUAL, NORM_TENSORS };

/* Evenly spaced rows, of one dtype. The last two tensors are absent but in add_rmsnorm. out may be
 * x, and r may be the residual. */
struct norm_rows {
    struct strided first[NORM_TENSORS];
    int64_t strides[NORM_TENSORS]; /* in bytes */
    int64_t count;
};

typedef void norm_kernel(const struct norm *norm, const struct norm_rows *rows);

struct norm_kernels {
    norm_kernel *rms, *layer;
};

extern const struct norm_kernels norm_portable, norm_avx2, norm_avx512;
norm_kernel layer_norm_portable, layer_norm_avx2, layer_norm_avx512;

static inline struct strided norm_row(const struct norm_rows *rows, enum norm_tensor tensor,
                                      int64_t row) {
    struct strided own = rows->first[tensor];
    own.at += row * rows->strides[tensor];
    return own;
}

/* A short row's scale takes longer to arrive than the row takes to read. So a kernel finds the
 * scales of a batch of rows, and then scales those rows while it prefetches the next batch. */
enum { MAX_BATCH_ROWS = 16 };

static inline int64_t batch_rows(int64_t row_bytes) {
    return least_of(rows_ahead(row_bytes), MAX_BATCH_ROWS);
}

static inline void rms_in_place(const struct norm *norm, struct strided row) {
    norm->isa->norm->rms(norm, &(struct norm_rows){{row, row}, .count = 1});
}

#endif
