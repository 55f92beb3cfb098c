#ifndef OPDOCK_OPS_NORM_REFERENCE_H
#define OPDOCK_OPS_NORM_REFERENCE_H

#include <opdock/sdk/norm.h>

/* For the job of any norm's definition. */
static inline opdock_norm_call norm_call(const opdock_job *job) {
    return opdock_norm_of(job, *(const opdock_norm_op *)job->data);
}

opdock_status norm_reference(const opdock_job *job);
opdock_status norm_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

struct exact_norm {
    const opdock_arg *x, *weight; /* the weight may be NULL */
    double eps, weight_offset;
};

/* Writes one row of an RMS norm's result, before its rounding. */
void exact_norm_row(const struct exact_norm *norm, int64_t row, long double *values);
/* The relative error that a row of that width may have before its rounding. */
double norm_tolerance(opdock_type type, int64_t width);

#endif
