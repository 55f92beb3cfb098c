/* lt, le, gt, ge, eq and ne. */
#include "common/builtin.h"
#include "compare_cases.h"
#include "reference.h"

#include <opdock/positions.h>
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>

enum { INPUTS = 2 };

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    if (!opdock_is_tensor(&job->args[OPDOCK_COMPARE_A]) &&
        !opdock_is_tensor(&job->args[OPDOCK_COMPARE_B]))
        return job->host->fail(OPDOCK_ERROR_TYPE, "a and b are both numbers; one must be a tensor");
    outputs->type = OPDOCK_BOOL;
    return opdock_broadcast(job, INPUTS, outputs);
}

static uint32_t classify(const opdock_job *job) {
    return opdock_pointwise_class(job, INPUTS);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    opdock_pointwise_typical(class_index, dtype, INPUTS, text, capacity);
}

#define DEFINE(op, relation)                                                                       \
    const opdock_op_def op_##op = {SIGNATURE(op),                                                  \
                                   .class_count = OPDOCK_POINTWISE_CLASSES,                        \
                                   .data = &(const opdock_pointwise_op){relation},                 \
                                   .infer = infer,                                                 \
                                   .classify = classify,                                           \
                                   .typical = typical,                                             \
                                   .cases = compare_cases,                                         \
                                   .reference = compare_reference,                                 \
                                   .fill = opdock_fill_numbers,                                    \
                                   .verify = opdock_verify_exact}

DEFINE(lt, OPDOCK_LT);
DEFINE(le, OPDOCK_LE);
DEFINE(gt, OPDOCK_GT);
DEFINE(ge, OPDOCK_GE);
DEFINE(eq, OPDOCK_EQ);
DEFINE(ne, OPDOCK_NE);
