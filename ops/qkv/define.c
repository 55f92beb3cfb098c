/* linear_qkv. */
#include "common/builtin.h"
#include "common/checks.h"
#include "common/random.h"
#include "linear/product.h"
#include "qkv.h"
#include "qkv_cases.h"

#include <inttypes.h>
#include <stdio.h>

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *x = &job->args[OPDOCK_LINEAR_QKV_X];
    const opdock_arg *first = &job->args[OPDOCK_LINEAR_QKV_Q_WEIGHT];
    int64_t rows = 0;
    TRY(check_floats(job, x, "x", 0));
    TRY(check_weight(job, first, "q_weight"));
    if (x->ndim != 2)
        return job->host->fail(OPDOCK_ERROR_VALUE, "x must be [T,K], not %s", spelled(x).text);
    for (int i = OPDOCK_LINEAR_QKV_Q_WEIGHT; i <= OPDOCK_LINEAR_QKV_V_WEIGHT; i++) {
        const opdock_arg *weight = &job->args[i];
        const char *name = linear_qkv_params[i]->name;
        if (weight->ndim != 2 || weight->shape[1] != x->shape[1])
            return job->host->fail(OPDOCK_ERROR_VALUE,
                                   "x is %s, so %s must be [N,%" PRId64 "], not %s",
                                   spelled(x).text, name, x->shape[1], spelled(weight).text);
        TRY(check_shape(job, weight, name, first->type, 2, weight->shape));
        if (__builtin_add_overflow(rows, weight->shape[0], &rows))
            return job->host->fail(OPDOCK_ERROR_VALUE, "the weights have too many rows");
    }
    const opdock_linear_call call = opdock_linear_qkv_of(job).joined;
    *outputs = (opdock_shape){x->type, 2, {call.tokens, rows}};
    TRY(check_vector(job, &job->args[OPDOCK_LINEAR_QKV_BIAS], "bias", rows));
    return check_norm(job, &job->args[OPDOCK_LINEAR_QKV_NORM_WEIGHT], "norm_weight", call.depth,
                      call.eps, call.weight_offset);
}

/* A class is a range of tokens, with the norm or without. */
static uint32_t classify(const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_qkv_of(job).joined;
    return product_class(call.tokens, call.weight, call.precision) +
           (call.norm_weight ? TOKEN_RANGES : 0);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    char norm[48] = "";
    if (class_index >= TOKEN_RANGES)
        snprintf(norm, sizeof norm, " norm_weight=%s[4096]", dtype);
    snprintf(text, capacity, "%s[%d,4096] %s[4096,4096] %s[1024,4096] %s[1024,4096]%s", dtype,
             typical_product(class_index % TOKEN_RANGES, dtype).tokens, dtype, dtype, dtype, norm);
}

static void fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count) {
    (void)purpose;
    const bool is_weight =
        param >= OPDOCK_LINEAR_QKV_Q_WEIGHT && param <= OPDOCK_LINEAR_QKV_V_WEIGHT;
    fill_bell(seed + param, 0, is_weight ? 0x1p-4 : 1, type, elements, count);
}

static uint64_t arithmetic(const opdock_job *job, opdock_type *type) {
    const opdock_linear_call call = opdock_linear_qkv_of(job).joined;
    *type = multiplied_type(call.x->type, call.weight, call.precision);
    return 2 * (uint64_t)call.tokens * (uint64_t)call.rows * (uint64_t)call.depth;
}

const opdock_op_def op_linear_qkv = {SIGNATURE(linear_qkv),
                                     .class_count = 2 * TOKEN_RANGES,
                                     .infer = infer,
                                     .classify = classify,
                                     .typical = typical,
                                     .cases = qkv_cases,
                                     .reference = qkv_reference,
                                     .fill = fill,
                                     .verify = qkv_verify,
                                     .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,
                                     .arithmetic = arithmetic,
                                     .steps = qkv_steps,
                                     .calls = qkv_calls};
