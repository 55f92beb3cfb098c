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
    int64_t rows = 0;
    TRY(check_floats(job, x, "x", 0));
    if (x->ndim != 2)
        return job->host->fail(OPDOCK_ERROR_VALUE, "x must be [T,K], not %s", spelled(x).text);
    for (int i = OPDOCK_LINEAR_QKV_Q_WEIGHT; i <= OPDOCK_LINEAR_QKV_V_WEIGHT; i++) {
        const opdock_arg *weight = &job->args[i];
        const char *name = linear_qkv_params[i]->name;
        TRY(check_weight(job, weight, name));
        if (weight_rank(weight) != 2 || opdock_weight_of(weight).depth != x->shape[1])
            return job->host->fail(OPDOCK_ERROR_VALUE,
                                   "x is %s, so %s must be [N,%" PRId64 "], not %s",
                                   spelled(x).text, name, x->shape[1], spell_weight(weight).text);
        if (__builtin_add_overflow(rows, opdock_weight_of(weight).rows, &rows))
            return job->host->fail(OPDOCK_ERROR_VALUE, "the weights have too many rows");
    }
    const opdock_linear_call call = opdock_linear_qkv_of(job).joined;
    *outputs = (opdock_shape){x->type, 2, {call.tokens, rows}};
    TRY(check_vector(job, &job->args[OPDOCK_LINEAR_QKV_BIAS], "bias", rows));
    return check_norm(job, &job->args[OPDOCK_LINEAR_QKV_NORM_WEIGHT], "norm_weight", call.depth,
                      call.eps, call.weight_offset);
}

/* A class is that of the product by q_weight, with the norm or without. */
static uint32_t classify(const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_qkv_of(job).joined;
    return product_class(call.tokens, call.weight, call.precision) +
           (call.norm_weight ? PRODUCT_CLASSES : 0);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    char norm[48] = "";
    const struct typical_product product = typical_product(class_index % PRODUCT_CLASSES, dtype);
    const struct weight_text narrow = typical_weight(&product, 0, 1024, 4096);
    if (class_index >= PRODUCT_CLASSES)
        snprintf(norm, sizeof norm, " norm_weight=%s[4096]", dtype);
    snprintf(text, capacity, "%s[%d,4096] %s %s %s%s%s", dtype, product.tokens,
             typical_weight(&product, 0, 4096, 4096).text, narrow.text, narrow.text, norm,
             product.precision);
}

static void fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count) {
    (void)purpose;
    const bool is_weight =
        param >= OPDOCK_LINEAR_QKV_Q_WEIGHT && param <= OPDOCK_LINEAR_QKV_V_WEIGHT;
    fill_bell(seed + param, 0, is_weight ? 0x1p-4 : 1, type, elements, count);
}

static void traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    const opdock_linear_qkv_call call = opdock_linear_qkv_of(job);
    *read =
        bytes_of(call.joined.x) + bytes_of(call.joined.bias) + bytes_of(call.joined.norm_weight);
    for (int i = 0; i < 3; i++)
        *read += weight_traffic(call.weights[i], 1);
    *written = bytes_of(call.joined.out);
}

static uint64_t arithmetic(const opdock_job *job, opdock_type *type) {
    const opdock_linear_call call = opdock_linear_qkv_of(job).joined;
    *type = multiplied_type(call.x->type, call.weight, call.precision);
    return 2 * (uint64_t)call.tokens * (uint64_t)call.rows * (uint64_t)call.depth;
}

const opdock_op_def op_linear_qkv = {SIGNATURE(linear_qkv),
                                     .class_count = 2 * PRODUCT_CLASSES,
                                     .infer = infer,
                                     .classify = classify,
                                     .typical = typical,
                                     .cases = qkv_cases,
                                     .reference = qkv_reference,
                                     .fill = fill,
                                     .verify = qkv_verify,
                                     .traffic = traffic,
                                     .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,
                                     .arithmetic = arithmetic,
                                     .steps = qkv_steps,
                                     .calls = qkv_calls};
