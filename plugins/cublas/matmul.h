/* One of cuBLASLt's matrix products: out = x weight' + bias + residual. */
#ifndef OPDOCK_CUBLAS_MATMUL_H
#define OPDOCK_CUBLAS_MATMUL_H

#include "library.h"

#include <opdock/types.h>

/* In the order of cuBLAS's A, B, C and D. */
enum { WEIGHT, X, RESIDUAL, OUT, MATRICES };

/* Row-major, with contiguous rows. */
struct matrix {
    void *first;
    int64_t rows, length;
    int64_t stride; /* in elements */
    opdock_type type;
};

struct matmul {
    struct matrix matrices[MATRICES]; /* the residual repeats out if there is none */
    const void *bias;                 /* or NULL */
    bool has_residual;
    bool may_round; /* f32 to TF32 */
};

/* The greatest power of two, up to 256 bytes, that divides the address of each row. */
uint32_t matrix_alignment(const struct matrix *matrix);

cublasStatus_t matmul_run(cublasLtHandle_t handle, const struct matmul *matmul, void *workspace,
                          uint64_t workspace_bytes, cudaStream_t stream);

#endif
