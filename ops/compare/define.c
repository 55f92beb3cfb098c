/* lt, le, gt, ge, eq and ne. */
#include "builtin.h"
#include "compare_cases.h"
#include "reference.h"

#include <opdock/ops.h>
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>

enum { INPUTS = 2 };

static const opdock_param a = {.size = sizeof a,
                               .name = "a",
                               .help = "the left side, a tensor or a number",
                               .takes = OPDOCK_TAKES_TENSOR | OPDOCK_TAKES_NUMBER};
static const opdock_param b = {.size = sizeof b,
                               .name = "b",
                               .help = "the right side, a tensor or a number",
                               .takes = OPDOCK_TAKES_TENSOR | OPDOCK_TAKES_NUMBER};
static const opdock_param out = {.size = sizeof out,
                                 .role = OPDOCK_OUTPUT,
                                 .name = "out",
                                 .help = "bool, of the broadcast shape",
                                 .takes = OPDOCK_TAKES_TENSOR,
                                 .in_place = 1U << OPDOCK_COMPARE_A | 1U << OPDOCK_COMPARE_B};
static const opdock_param *const params[] = {&a, &b, &out, NULL};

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

#define COMPARISON(op_name, relation, sign)                                                        \
    {                                                                                              \
        .size = sizeof(opdock_op_def), .class_count = OPDOCK_POINTWISE_CLASSES, .name = (op_name), \
        .help = "a " sign " b, element by element", .params = params,                              \
        .data = &(const opdock_pointwise_op){relation}, .infer = infer, .classify = classify,      \
        .typical = typical, .cases = compare_cases, .reference = compare_reference,                \
        .fill = opdock_fill_numbers, .verify = opdock_verify_exact                                 \
    }

const opdock_op_def op_lt = COMPARISON("lt", OPDOCK_LT, "<");
const opdock_op_def op_le = COMPARISON("le", OPDOCK_LE, "<=");
const opdock_op_def op_gt = COMPARISON("gt", OPDOCK_GT, ">");
const opdock_op_def op_ge = COMPARISON("ge", OPDOCK_GE, ">=");
const opdock_op_def op_eq = COMPARISON("eq", OPDOCK_EQ, "==");
const opdock_op_def op_ne = COMPARISON("ne", OPDOCK_NE, "!=");
