/* all_reduce, all_reduce_rmsnorm and qk_norm. */
#include "collective_cases.h"
#include "common/builtin.h"
#include "reference.h"

#include <opdock/positions.h>
#include <opdock/sdk/loop.h>
#include <opdock/sdk/number.h>
#include <opdock/sdk/testing.h>
#include <opdock/sdk/text.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

/* ---- Validation. An op's data is its parameters. ---- */

static void shape_like(const opdock_arg *arg, opdock_shape *shape) {
    shape->type = arg->type;
    shape->ndim = arg->ndim;
    memcpy(shape->shape, arg->shape, (size_t)arg->ndim * sizeof *arg->shape);
}

static const char *name_of(const opdock_job *job, int index) {
    return ((const opdock_param *const *)job->data)[index]->name;
}

/* Fails for argument `index`, which does not go with `other`. */
static opdock_status refuse_pair(const opdock_job *job, opdock_status status, int index,
                                 const char *rule, int other) {
    const opdock_arg *a = &job->args[index];
    const opdock_arg *b = &job->args[other];
    return job->host->fail(status, "%s must %s, but it is %s and %s is %s", name_of(job, index),
                           rule, opdock_spell(a->type, a->ndim, a->shape).text, name_of(job, other),
                           opdock_spell(b->type, b->ndim, b->shape).text);
}

static opdock_status check_norm(const opdock_job *job, int rows, int weights, int epsilon) {
    const opdock_arg *x = &job->args[rows];
    const opdock_arg *weight = &job->args[weights];
    const double small = job->args[epsilon].value.as.f;
    if (!opdock_is_float(x->type))
        return job->host->fail(OPDOCK_ERROR_TYPE, "%s must be f16, bf16, f32 or f64, not %s",
                               name_of(job, rows), opdock_type_name(x->type));
    if (weight->type != x->type && weight->type != OPDOCK_F32)
        return refuse_pair(job, OPDOCK_ERROR_TYPE, weights, "have the rows' dtype or f32", rows);
    if (!x->ndim || weight->ndim != 1 || weight->shape[0] != x->shape[x->ndim - 1])
        return refuse_pair(job, OPDOCK_ERROR_VALUE, weights, "be as long as a row", rows);
    if (!(small >= 0 && isfinite(small)))
        return job->host->fail(OPDOCK_ERROR_VALUE, "eps must be finite and at least 0, not %g",
                               small);
    return OPDOCK_OK;
}

/* The two must have one dtype, and agree on all axes but the `free` last. */
static opdock_status check_match(const opdock_job *job, int index, int other, int32_t free) {
    const opdock_arg *a = &job->args[index];
    const opdock_arg *b = &job->args[other];
    if (a->type != b->type)
        return refuse_pair(job, OPDOCK_ERROR_TYPE, index, "match in dtype", other);
    if (a->ndim != b->ndim ||
        memcmp(a->shape, b->shape, (size_t)(a->ndim - free) * sizeof *a->shape) != 0)
        return refuse_pair(job, OPDOCK_ERROR_VALUE, index,
                           free ? "have the same tokens" : "match in shape", other);
    return OPDOCK_OK;
}

static opdock_status infer_sum(const opdock_job *job, opdock_shape *outputs) {
    shape_like(&job->args[OPDOCK_ALL_REDUCE_X], outputs);
    return outputs->type == OPDOCK_BOOL
               ? job->host->fail(OPDOCK_ERROR_TYPE, "x must hold numbers, not bool")
               : OPDOCK_OK;
}

static opdock_status infer_rmsnorm(const opdock_job *job, opdock_shape *outputs) {
    shape_like(&job->args[OPDOCK_ALL_REDUCE_RMSNORM_X], &outputs[0]);
    shape_like(&job->args[OPDOCK_ALL_REDUCE_RMSNORM_X], &outputs[1]);
    const opdock_status status =
        check_norm(job, OPDOCK_ALL_REDUCE_RMSNORM_X, OPDOCK_ALL_REDUCE_RMSNORM_WEIGHT,
                   OPDOCK_ALL_REDUCE_RMSNORM_EPS);
    return status == OPDOCK_OK ? check_match(job, OPDOCK_ALL_REDUCE_RMSNORM_RESIDUAL,
                                             OPDOCK_ALL_REDUCE_RMSNORM_X, 0)
                               : status;
}

static opdock_status infer_qk(const opdock_job *job, opdock_shape *outputs) {
    opdock_status status = OPDOCK_OK;
    for (int i = 0; i < 2 && status == OPDOCK_OK; i++) {
        shape_like(&job->args[OPDOCK_QK_NORM_Q + i], &outputs[i]);
        status =
            check_norm(job, OPDOCK_QK_NORM_Q + i, OPDOCK_QK_NORM_Q_WEIGHT + i, OPDOCK_QK_NORM_EPS);
    }
    return status == OPDOCK_OK ? check_match(job, OPDOCK_QK_NORM_K, OPDOCK_QK_NORM_Q, 1) : status;
}

/* ---- Classes: by ranks and by elements, and never by what may differ between ranks ---- */

enum {
    GROUPS = 3, /* up to 2 ranks, up to 4, and more */
    SIZES = 12,
    LEAST_LOG2 = 12,
    TYPICAL_WIDTH = 4096
};

static uint32_t classify(const opdock_job *job) {
    const int32_t ranks = job->group->ranks;
    const int size = opdock_ceil_log2(job->args[OPDOCK_ALL_REDUCE_X].count) - LEAST_LOG2;
    return (uint32_t)(((ranks > 2) + (ranks > 4)) * SIZES + (size < 0       ? 0
                                                             : size < SIZES ? size
                                                                            : SIZES - 1));
}

static int typical_ranks(uint32_t class_index) {
    return 2 << class_index / SIZES;
}

static int typical_tokens(uint32_t class_index) {
    return (1 << (LEAST_LOG2 + class_index % SIZES)) / TYPICAL_WIDTH;
}

static void typical_sum(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    snprintf(text, capacity, "%s[%d] comm=%d", dtype, typical_tokens(class_index) * TYPICAL_WIDTH,
             typical_ranks(class_index));
}

static void typical_rmsnorm(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    const int tokens = typical_tokens(class_index);
    snprintf(text, capacity, "%s[%d,%d] %s[%d,%d] %s[%d] 1e-6 comm=%d", dtype, tokens,
             TYPICAL_WIDTH, dtype, tokens, TYPICAL_WIDTH, dtype, TYPICAL_WIDTH,
             typical_ranks(class_index));
}

static void typical_qk(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    (void)class_index;
    snprintf(text, capacity, "%s[16,1536] %s[16,256] %s[1536] %s[256] 1e-6", dtype, dtype, dtype,
             dtype);
}

/* As if x were put where the others see it, summed from there, and the sum fetched. */
static void sum_traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    const opdock_arg *x = &job->args[OPDOCK_ALL_REDUCE_X];
    const uint64_t bytes = (uint64_t)x->count * (uint64_t)opdock_type_size(x->type);
    *read = 3 * bytes;
    *written = 2 * bytes;
}

static void rmsnorm_traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    sum_traffic(job, read, written);
    *read += *read / 3;
    *written += *written / 2;
}

/* One NaN or infinity would hide a whole row. */
static void fill_finite(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                        void *elements, int64_t count) {
    const size_t size = (size_t)opdock_type_size(type);
    uint64_t state = opdock_random(&seed) + param;
    for (size_t i = 0; i < (size_t)count; i++) {
        const uint64_t random = opdock_random(&state);
        const bool zero = purpose == OPDOCK_FOR_CHECK && random % 16 == 0;
        const uint64_t bits = opdock_round_number(
            opdock_float_value(zero ? -0.0 : (double)(int64_t)random * 0x1p-62), type);
        memcpy((char *)elements + i * size, &bits, size);
    }
}

#define COLLECTIVE(op) SIGNATURE(op), .data = op##_params, .cases = collective_cases

const opdock_op_def op_all_reduce = {
    COLLECTIVE(all_reduce),      .class_count = GROUPS * SIZES, .infer = infer_sum,
    .classify = classify,        .typical = typical_sum,        .reference = sum_reference,
    .fill = opdock_fill_numbers, .verify = sum_verify,          .traffic = sum_traffic};
const opdock_op_def op_all_reduce_rmsnorm = {COLLECTIVE(all_reduce_rmsnorm),
                                             .class_count = GROUPS * SIZES,
                                             .infer = infer_rmsnorm,
                                             .classify = classify,
                                             .typical = typical_rmsnorm,
                                             .reference = summed_norm_reference,
                                             .fill = fill_finite,
                                             .verify = summed_norm_verify,
                                             .traffic = rmsnorm_traffic};
const opdock_op_def op_qk_norm = {COLLECTIVE(qk_norm),   .infer = infer_qk,
                                  .typical = typical_qk, .reference = qk_reference,
                                  .fill = fill_finite,   .verify = qk_verify};
