#ifndef OPDOCK_OPS_NORM_REFERENCE_H
#define OPDOCK_OPS_NORM_REFERENCE_H

#include <opdock/plugin.h>

opdock_status rmsnorm_reference(const opdock_job *job);
opdock_status rmsnorm_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

struct exact_norm {
    const opdock_arg *x, *weight;
    double eps, weight_offset;
};

/* Writes one row of the result, before its rounding. */
void exact_norm_row(const struct exact_norm *norm, int64_t row, long double *values);
/* The relative error that a row of that width may have before its rounding. */
double norm_tolerance(opdock_type type, int64_t width);

#endif
