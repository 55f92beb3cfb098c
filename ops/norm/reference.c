/* rmsnorm straight from the contract, and how far from it a result may lie. */
#include "reference.h"

#include "common/exact.h"

#include <opdock/positions.h>
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>

#include <math.h>
#include <stdlib.h>

void exact_norm_row(const struct exact_norm *norm, int64_t row, long double *values) {
    const opdock_arg *x = norm->x;
    const opdock_type working = exact_working_type(x->type);
    const int64_t width = x->shape[x->ndim - 1];
    long double squares = 0;
    for (int64_t i = 0; i < width; i++) {
        values[i] = exact_read(x, x, row * width + i);
        squares += values[i] * values[i];
    }
    const long double mean = squares / (long double)width + norm->eps;
    const long double scale = mean == 0 ? 0 : 1 / sqrtl(mean);
    for (int64_t i = 0; i < width; i++) {
        values[i] *= scale;
        if (opdock_is_tensor(norm->weight))
            values[i] *=
                exact_round(exact_round(exact_read(norm->weight, norm->weight, i), working) +
                                exact_round(norm->weight_offset, working),
                            working);
    }
}

double norm_tolerance(opdock_type type, int64_t width) {
    return exact_epsilon(exact_working_type(type)) * (8 + sqrt((double)width));
}

/* Writes the output if `got` is NULL, and otherwise verifies that. */
static opdock_status each_row(const opdock_job *job, const opdock_arg *got) {
    const opdock_arg *args = job->args;
    const opdock_arg *out = &args[OPDOCK_RMSNORM_OUT];
    const struct exact_norm norm = {&args[OPDOCK_RMSNORM_X], &args[OPDOCK_RMSNORM_WEIGHT],
                                    args[OPDOCK_RMSNORM_EPS].value.as.f,
                                    args[OPDOCK_RMSNORM_WEIGHT_OFFSET].value.as.f};
    const int64_t width = out->shape[out->ndim - 1];
    const double tolerance = norm_tolerance(out->type, width);
    long double *values = calloc((size_t)width, sizeof *values);
    if (!values)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    const fenv_t hosts = exact_enter();
    opdock_status status = OPDOCK_OK;
    for (int64_t index = 0; index < out->count && status == OPDOCK_OK; index++) {
        if (index % width == 0)
            exact_norm_row(&norm, index / width, values);
        const long double right = values[index % width];
        if (!got)
            exact_write(out, index, right);
        else if (!exact_is_near(exact_read(got, got, index), right, tolerance * fabsl(right),
                                got->type))
            status = opdock_fail_element(job, OPDOCK_RMSNORM_OUT, got, index, 2);
    }
    fesetenv(&hosts);
    free(values);
    return status;
}

opdock_status rmsnorm_reference(const opdock_job *job) {
    return each_row(job, NULL);
}

opdock_status rmsnorm_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    (void)param;
    return each_row(expected, got);
}
