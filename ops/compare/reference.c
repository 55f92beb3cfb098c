/* Comparisons, straight from the contract. */
#include "reference.h"

#include "common/exact.h"

#include <opdock/positions.h>
#include <opdock/sdk/pointwise.h>

#include <math.h>

static bool is_real(const opdock_arg *arg) {
    return arg->value.tag == OPDOCK_TAG_FLOAT || opdock_is_float(arg->type);
}

/* The side's value after promotion. */
static long double side(const opdock_arg *own, const opdock_arg *other, const opdock_arg *out,
                        int64_t index) {
    long double value = exact_read(own, out, index);
    if (!opdock_is_tensor(own) && is_real(other))
        return exact_round(value, other->type);
    if (own->value.tag == OPDOCK_TAG_HUGE_INT)
        return copysignl(INFINITY, value);
    /* A promoted type holds both sides exactly, but for a 64-bit integer that meets a float. */
    return is_real(other) ? exact_round(value, OPDOCK_F64) : value;
}

static bool holds(opdock_pointwise_op relation, long double a, long double b) {
    switch (relation) {
    case OPDOCK_LT: return a < b;
    case OPDOCK_LE: return a <= b;
    case OPDOCK_GT: return a > b;
    case OPDOCK_GE: return a >= b;
    case OPDOCK_EQ: return a == b;
    default: return a != b;
    }
}

static void compare_element(const opdock_job *job, int64_t index) {
    const opdock_arg *a = &job->args[OPDOCK_COMPARE_A];
    const opdock_arg *b = &job->args[OPDOCK_COMPARE_B];
    const opdock_arg *out = &job->args[OPDOCK_COMPARE_OUT];
    const opdock_pointwise_op *relation = job->data;
    *(bool *)opdock_element(out, out, index) =
        holds(*relation, side(a, b, out, index), side(b, a, out, index));
}

opdock_status compare_reference(const opdock_job *job) {
    return exact_run(job, compare_element, job->args[OPDOCK_COMPARE_OUT].count);
}
