#include "reference.h"

#include "common/exact.h"

#include <opdock/positions.h>
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>

#include <math.h>
#include <string.h>

static long double saturated(long double value, opdock_type type) {
    const int digits = 8 * opdock_type_size(type) - opdock_is_signed(type);
    const long double least = opdock_is_signed(type) ? -ldexpl(1, digits) : 0;
    return isnan(value) ? 0 : fminl(fmaxl(truncl(value), least), ldexpl(1, digits) - 1);
}

static void copy_element(const opdock_job *job, int64_t index) {
    const opdock_arg *from = &job->args[OPDOCK_COPY_SRC];
    const opdock_arg *to = &job->args[OPDOCK_COPY_OUT];
    char *place = opdock_element(to, to, index);
    const size_t size = (size_t)opdock_type_size(to->type);
    if (from->type == to->type) {
        memmove(place, opdock_element(from, to, index), size);
        return;
    }
    long double value = exact_read(from, to, index);
    if (opdock_is_float(to->type) || opdock_is_fp8(to->type)) {
        exact_write(to, index, value);
        return;
    }
    if (to->type == OPDOCK_BOOL)
        value = value != 0;
    else if (opdock_is_float(from->type) || opdock_is_fp8(from->type))
        value = saturated(value, to->type);
    const uint64_t bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    memcpy(place, &bits, size); /* the low bytes, so an integer wraps */
}

opdock_status copy_reference(const opdock_job *job) {
    return exact_run(job, copy_element, job->args[OPDOCK_COPY_OUT].count);
}

/* A NaN that was cast may be any NaN. */
opdock_status copy_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    const opdock_arg *right = &expected->args[param];
    if (right->type == expected->args[OPDOCK_COPY_SRC].type)
        return opdock_verify_exact(expected, param, got);
    for (int64_t i = 0; i < right->count; i++) {
        const bool same = !memcmp(opdock_element(got, right, i), opdock_element(right, right, i),
                                  (size_t)opdock_type_size(right->type));
        if (!same && !(isnan(exact_read(got, right, i)) && isnan(exact_read(right, right, i))))
            return opdock_fail_element(expected, param, got, i, 1);
    }
    return OPDOCK_OK;
}
