/* add, mul and activate straight from the contract, and how far from it a result may lie. */
#include "reference.h"

#include "common/activation.h"
#include "common/exact.h"

#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>

#include <math.h>

/* A number is first rounded to the result's dtype, which holds any tensor's element. */
static double operand(const opdock_job *job, uint32_t param, int64_t index) {
    const opdock_arg *out = &job->args[OPDOCK_BINARY_OUT];
    return (double)exact_round(exact_read(&job->args[param], out, index), out->type);
}

static void add_element(const opdock_job *job, int64_t index) {
    const opdock_arg *out = &job->args[OPDOCK_BINARY_OUT];
    const double a = operand(job, OPDOCK_BINARY_A, index);
    const double b = operand(job, OPDOCK_BINARY_B, index);
    exact_write(out, index, out->type == OPDOCK_F64 ? a + b : (float)a + (float)b);
}

static void mul_element(const opdock_job *job, int64_t index) {
    const opdock_arg *out = &job->args[OPDOCK_BINARY_OUT];
    const double a = operand(job, OPDOCK_BINARY_A, index);
    const double b = operand(job, OPDOCK_BINARY_B, index);
    exact_write(out, index, out->type == OPDOCK_F64 ? a * b : (float)a * (float)b);
}

opdock_status add_reference(const opdock_job *job) {
    return exact_run(job, add_element, job->args[OPDOCK_BINARY_OUT].count);
}

opdock_status mul_reference(const opdock_job *job) {
    return exact_run(job, mul_element, job->args[OPDOCK_BINARY_OUT].count);
}

/* The same bits, but that a NaN may be any NaN. */
opdock_status binary_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    for (int64_t index = 0; index < got->count; index++) {
        const long double right = exact_read(&expected->args[param], got, index);
        const long double value = exact_read(got, got, index);
        if (isnan(right) ? !isnan(value) : value != right || !signbit(value) != !signbit(right))
            return opdock_fail_element(expected, param, got, index, OPDOCK_BINARY_OUT);
    }
    return OPDOCK_OK;
}

struct activated {
    long double value, tolerance;
};

static struct activated activated_at(const opdock_job *job, int64_t index) {
    const opdock_arg *out = &job->args[OPDOCK_ACTIVATE_OUT];
    const opdock_arg *times = &job->args[OPDOCK_ACTIVATE_TIMES];
    const opdock_activation activation =
        (opdock_activation)job->args[OPDOCK_ACTIVATE_ACTIVATION].value.as.i;
    const opdock_type working = exact_working_type(out->type);
    const long double x = exact_read(&job->args[OPDOCK_ACTIVATE_X], out, index);
    const long double factor = opdock_is_tensor(times) ? exact_read(times, out, index) : 1;
    const long double result = exact_round(exact_activation(x, activation), working);
    const long double least = working == OPDOCK_F64 ? 0x1p-1074L : 0x1p-149L;
    const long double tolerance = activation_tolerance(x, result, activation, working);
    return (struct activated){exact_round(result * factor, working),
                              (tolerance > 0 ? tolerance + least : 0) * fabsl(factor) +
                                  exact_epsilon(working) * fabsl(result * factor)};
}

static void activate_element(const opdock_job *job, int64_t index) {
    exact_write(&job->args[OPDOCK_ACTIVATE_OUT], index, activated_at(job, index).value);
}

opdock_status activate_reference(const opdock_job *job) {
    return exact_run(job, activate_element, job->args[OPDOCK_ACTIVATE_OUT].count);
}

/* An infinite factor makes the tolerance infinite. The activation may then have vanished or not, so
 * any result that is not finite will do. */
opdock_status activate_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    for (int64_t index = 0; index < got->count; index++) {
        const struct activated right = activated_at(expected, index);
        const long double value = exact_read(got, got, index);
        if (isfinite(right.tolerance)
                ? !exact_is_near(value, right.value, right.tolerance, got->type)
                : isfinite(value))
            return opdock_fail_element(expected, param, got, index, OPDOCK_ACTIVATE_OUT);
    }
    return OPDOCK_OK;
}
