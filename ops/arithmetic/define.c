/* add, mul and activate. */
#include "arithmetic_cases.h"
#include "common/builtin.h"
#include "common/checks.h"
#include "reference.h"

#include <opdock/positions.h>
#include <opdock/sdk/testing.h>

#include <stdio.h>
#include <string.h>

static opdock_status infer_binary(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *a = &job->args[OPDOCK_BINARY_A];
    const opdock_arg *b = &job->args[OPDOCK_BINARY_B];
    if (!opdock_is_tensor(a) && !opdock_is_tensor(b))
        return job->host->fail(OPDOCK_ERROR_TYPE, "a or b must be a tensor");
    TRY(check_floats(job, a, "a", 0));
    TRY(check_floats(job, b, "b", 0));
    outputs->type = opdock_promote_floats((opdock_is_tensor(a) ? a : b)->type,
                                          (opdock_is_tensor(b) ? b : a)->type);
    return opdock_broadcast(job, OPDOCK_BINARY_OUT, outputs);
}

static uint32_t classify_binary(const opdock_job *job) {
    return opdock_pointwise_class(job, OPDOCK_BINARY_OUT);
}

static void typical_binary(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    opdock_pointwise_typical(class_index, dtype, OPDOCK_BINARY_OUT, text, capacity);
}

static opdock_status infer_activate(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *x = &job->args[OPDOCK_ACTIVATE_X];
    const opdock_arg *times = &job->args[OPDOCK_ACTIVATE_TIMES];
    TRY(check_floats(job, x, "x", 0));
    shape_like(outputs, x);
    if (!opdock_is_tensor(times))
        return OPDOCK_OK;
    bool fits = times->ndim <= x->ndim;
    for (int32_t back = 1; fits && back <= times->ndim; back++) {
        const int64_t length = times->shape[times->ndim - back];
        fits = length == 1 || length == x->shape[x->ndim - back];
    }
    if (fits && times->type == x->type)
        return OPDOCK_OK;
    return job->host->fail(fits ? OPDOCK_ERROR_TYPE : OPDOCK_ERROR_VALUE,
                           "times must have the dtype of x, %s, and broadcast to it; it is %s",
                           spelled(x).text, spelled(times).text);
}

static uint32_t classify_activate(const opdock_job *job) {
    return opdock_pointwise_class(job, OPDOCK_ACTIVATE_OUT);
}

static void typical_activate(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    opdock_pointwise_typical(class_index, dtype, 1, text, capacity);
    snprintf(text + strlen(text), capacity - strlen(text), " silu");
}

#define POINTWISE(op, family)                                                                      \
    const opdock_op_def op_##op = {SIGNATURE(op),                                                  \
                                   .class_count = OPDOCK_POINTWISE_CLASSES,                        \
                                   .infer = infer_##family,                                        \
                                   .classify = classify_##family,                                  \
                                   .typical = typical_##family,                                    \
                                   .cases = arithmetic_cases,                                      \
                                   .reference = op##_reference,                                    \
                                   .fill = opdock_fill_numbers,                                    \
                                   .verify = family##_verify}

POINTWISE(add, binary);
POINTWISE(mul, binary);
POINTWISE(activate, activate);
