/* softmax, with its reference. */
#include "common/builtin.h"
#include "common/checks.h"
#include "common/exact.h"
#include "common/random.h"
#include "common/row_classes.h"
#include "softmax_cases.h"

#include <opdock/positions.h>
#include <opdock/sdk/norm.h>
#include <opdock/sdk/testing.h>

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *x = &job->args[OPDOCK_SOFTMAX_X];
    const int64_t axis = job->args[OPDOCK_SOFTMAX_AXIS].value.as.i;
    const int32_t axes = x->ndim ? x->ndim : 1;
    TRY(check_floats(job, x, "x", 0));
    if (axis < -axes || axis >= axes)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "axis is %" PRId64 "; it must be from %d to %d for x of %s", axis,
                               -axes, axes - 1, spelled(x).text);
    shape_like(outputs, x);
    return OPDOCK_OK;
}

/* The last class is of rows whose elements are not adjacent. */
static uint32_t classify(const opdock_job *job) {
    opdock_softmax_call call;
    opdock_plan_softmax(&call, job);
    return call.length > 1 && call.x_strides[call.x.ndim - 1] != 1
               ? ROW_CLASSES
               : row_class(call.rows, call.length);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    if (class_index == ROW_CLASSES)
        snprintf(text, capacity, "%s[1024,4096] 0", dtype);
    else
        snprintf(text, capacity, "%s[%d,%d]", dtype, typical_rows(class_index).rows,
                 typical_rows(class_index).width);
}

/* For a check, exp(x) may overflow or underflow, and runs of -inf hide some whole rows. */
static void fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count) {
    const size_t size = (size_t)opdock_type_size(type);
    const bool check = purpose == OPDOCK_FOR_CHECK && opdock_is_float(type);
    const uint64_t kind = check ? seed % 4 : 0;
    fill_bell(seed + param,
              kind == 1   ? 200
              : kind == 2 ? -200
                          : 0,
              kind == 3 ? 30 : 3, type, elements, count);
    for (int64_t i = 0, hidden = 0; check && i < count; i++) {
        const uint64_t random = opdock_random(&seed);
        const double special = random % 40009 == 1   ? NAN
                               : random % 40009 == 2 ? INFINITY
                                                     : -INFINITY;
        hidden = hidden ? hidden - 1 : random % 211 ? 0 : (int64_t)(random >> 32) % 80;
        if (hidden || special != -INFINITY) {
            const uint64_t bits = opdock_round_number(opdock_float_value(special), type);
            memcpy((char *)elements + (size_t)i * size, &bits, size);
        }
    }
}

/* Writes the row of the output if `got` is NULL, and otherwise returns the first element of `got`
 * that is wrong, or -1. An exponent's rounding moves a result in proportion to that exponent. */
static int64_t settle_row(const opdock_softmax_call *call, const opdock_arg *got, int64_t row) {
    const opdock_arg *x = &call->x;
    const int64_t end = (row + 1) * call->length;
    const double epsilon = exact_epsilon(exact_working_type(x->type));
    const double least_normal = x->type == OPDOCK_F64 ? DBL_MIN : FLT_MIN;
    long double largest = -LDBL_MAX;
    long double sum = 0;
    for (int64_t i = row * call->length; i < end; i++)
        largest = fmaxl(largest, exact_read(x, x, i));
    for (int64_t i = row * call->length; i < end; i++)
        sum += expl(exact_read(x, x, i) - largest);
    for (int64_t i = row * call->length; i < end; i++) {
        const long double exponent = exact_read(x, x, i) - largest;
        const long double right = sum == 0 ? 0 : expl(exponent) / sum;
        const long double tolerance =
            isinf(exponent)
                ? 0
                : right * epsilon * (16 + sqrt((double)call->length) - 2 * exponent) + least_normal;
        if (!got)
            exact_write(&call->out, i, right);
        else if (!exact_is_near(exact_read(got, got, i), right, tolerance, got->type))
            return i;
    }
    return -1;
}

static opdock_status reference(const opdock_job *job) {
    opdock_softmax_call call;
    opdock_plan_softmax(&call, job);
    const fenv_t hosts = exact_enter();
    for (int64_t row = 0; row < call.rows; row++)
        settle_row(&call, NULL, row);
    fesetenv(&hosts);
    return OPDOCK_OK;
}

static opdock_status verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    opdock_arg args[OPDOCK_SOFTMAX_OUT + 1];
    opdock_job tested = *expected;
    opdock_softmax_call right;
    opdock_softmax_call call;
    tested.args = memcpy(args, expected->args, sizeof args);
    args[param] = *got;
    opdock_plan_softmax(&right, expected);
    opdock_plan_softmax(&call, &tested);
    for (int64_t row = 0; row < call.rows; row++) {
        const int64_t wrong = settle_row(&call, &call.out, row);
        if (wrong >= 0)
            return expected->host->fail(
                OPDOCK_ERROR_MISMATCH,
                "element %" PRId64 " of row %" PRId64 " is %.9Lg and should be %.9Lg",
                wrong - row * call.length, row, exact_read(&call.out, &call.out, wrong),
                exact_read(&right.out, &right.out, wrong));
    }
    return OPDOCK_OK;
}

const opdock_op_def op_softmax = {SIGNATURE(softmax),     .class_count = ROW_CLASSES + 1,
                                  .infer = infer,         .classify = classify,
                                  .typical = typical,     .cases = softmax_cases,
                                  .reference = reference, .fill = fill,
                                  .verify = verify};
