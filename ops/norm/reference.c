/* The norms straight from the contract, and how far from them a result may lie. */
#include "reference.h"

#include "common/exact.h"

#include <opdock/positions.h>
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
        if (norm->weight)
            values[i] *=
                exact_round(exact_round(exact_read(norm->weight, norm->weight, i), working) +
                                exact_round(norm->weight_offset, working),
                            working);
    }
}

double norm_tolerance(opdock_type type, int64_t width) {
    return exact_epsilon(exact_working_type(type)) * (8 + sqrt((double)width));
}

/* The mean is rounded, so a result's error also grows with the mean's size beside the spread. */
static void layernorm_row(const opdock_norm_call *call, int64_t row, long double *values,
                          long double *tolerances) {
    const long double width = (long double)call->width;
    const double epsilon = exact_epsilon(exact_working_type(call->x->type));
    const double relative = norm_tolerance(call->x->type, call->width);
    long double mean = 0;
    long double variance = 0;
    for (int64_t i = 0; i < call->width; i++) {
        values[i] = exact_read(call->x, call->x, row * call->width + i);
        mean += values[i];
    }
    mean /= width;
    for (int64_t i = 0; i < call->width; i++)
        variance += (values[i] - mean) * (values[i] - mean) / width;
    const long double rstd = variance + call->eps == 0 ? 0 : 1 / sqrtl(variance + call->eps);
    const long double shift = (4 * epsilon * fabsl(mean) + relative * sqrtl(variance)) * rstd;
    for (int64_t i = 0; i < call->width; i++) {
        const long double weight = call->weight ? exact_read(call->weight, call->weight, i) : 1;
        const long double bias = call->bias ? exact_read(call->bias, call->bias, i) : 0;
        const long double scaled = (values[i] - mean) * rstd * weight;
        values[i] = scaled + bias;
        tolerances[i] = (relative + shift * shift) * fabsl(scaled) + shift * fabsl(weight) +
                        2 * epsilon * fabsl(bias);
    }
}

static void rmsnorm_row(const opdock_norm_call *call, int64_t row, long double *values,
                        long double *tolerances) {
    const struct exact_norm norm = {call->r ? call->r : call->x, call->weight, call->eps,
                                    call->weight_offset};
    const double relative = norm_tolerance(call->x->type, call->width);
    exact_norm_row(&norm, row, values);
    for (int64_t i = 0; i < call->width; i++)
        tolerances[i] = relative * fabsl(values[i]);
}

/* Writes the output if `got` is NULL, and otherwise verifies that. */
static opdock_status each_row(const opdock_job *job, const opdock_arg *got) {
    const opdock_norm_call call = norm_call(job);
    long double *values = calloc((size_t)call.width, 2 * sizeof *values);
    if (!values)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    long double *tolerances = values + call.width;
    const fenv_t hosts = exact_enter();
    opdock_status status = OPDOCK_OK;
    for (int64_t index = 0; index < call.out->count && status == OPDOCK_OK; index++) {
        const int64_t i = index % call.width;
        if (i == 0)
            (call.op == OPDOCK_LAYERNORM ? layernorm_row : rmsnorm_row)(&call, index / call.width,
                                                                        values, tolerances);
        if (!got)
            exact_write(call.out, index, values[i]);
        else if (!exact_is_near(exact_read(got, got, index), values[i], tolerances[i], got->type))
            status = opdock_fail_element(job, (uint32_t)(call.out - job->args), got, index, 2);
    }
    fesetenv(&hosts);
    free(values);
    return status;
}

static void add_element(const opdock_job *job, int64_t index) {
    const opdock_arg *x = &job->args[OPDOCK_ADD_RMSNORM_X];
    const long double a = exact_read(x, x, index);
    const long double b = exact_read(&job->args[OPDOCK_ADD_RMSNORM_RESIDUAL], x, index);
    exact_write(&job->args[OPDOCK_ADD_RMSNORM_R], index,
                x->type == OPDOCK_F64 ? (double)a + (double)b : (float)a + (float)b);
}

opdock_status norm_reference(const opdock_job *job) {
    if (norm_call(job).r)
        exact_run(job, add_element, job->args->count);
    return each_row(job, NULL);
}

opdock_status norm_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    const opdock_arg *r = norm_call(expected).r;
    if (r != &expected->args[param])
        return each_row(expected, got);
    for (int64_t i = 0; i < got->count; i++) {
        const long double value = exact_read(got, got, i);
        const long double right = exact_read(r, r, i);
        if (value != right && !(isnan(value) && isnan(right)))
            return opdock_fail_element(expected, param, got, i, 2);
    }
    return OPDOCK_OK;
}
