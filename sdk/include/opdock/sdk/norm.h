/* The sizes and options of a call of rmsnorm, add_rmsnorm, layernorm or softmax. */
#ifndef OPDOCK_SDK_NORM_H
#define OPDOCK_SDK_NORM_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum opdock_norm_op { OPDOCK_RMSNORM, OPDOCK_ADD_RMSNORM, OPDOCK_LAYERNORM } opdock_norm_op;

/* A norm along the last axis. `out` may be `x`, and `r` may be `residual`. */
typedef struct opdock_norm_call {
    opdock_norm_op op;
    const opdock_arg *x, *out;
    const opdock_arg *weight, *bias; /* [width], of any floating dtype; each NULL if it is absent */
    /* NULL but for add_rmsnorm, which rounds x + residual to r, and normalises that. */
    const opdock_arg *residual, *r;
    int64_t rows, width; /* there are no rows if x is empty */
    double eps, weight_offset;
} opdock_norm_call;

opdock_norm_call opdock_norm_of(const opdock_job *job, opdock_norm_op op);

/* `x` and `out` are views whose last axis is the softmax's. They point into this struct, so it must
 * not be copied. `out` may be `x`. */
typedef struct opdock_softmax_call {
    opdock_arg x, out;
    int64_t rows, length; /* there are no rows if x is empty */
    int64_t shape[OPDOCK_MAX_RANK], x_strides[OPDOCK_MAX_RANK], out_strides[OPDOCK_MAX_RANK];
} opdock_softmax_call;

void opdock_plan_softmax(opdock_softmax_call *call, const opdock_job *job);

#ifdef __cplusplus
}
#endif
#endif
