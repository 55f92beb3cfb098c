/* lerp straight from the contract, and how far from it a result may lie. */
#include "reference.h"

#include "common/exact.h"

#include <opdock/positions.h>
#include <opdock/sdk/testing.h>

#include <float.h>
#include <math.h>

struct inputs {
    long double start, end, weight;
    bool wide; /* computed in f64 */
};

static struct inputs inputs_at(const opdock_job *job, int64_t index) {
    const opdock_arg *out = &job->args[OPDOCK_LERP_OUT];
    bool wide = out->type == OPDOCK_F64;
    long double weight = exact_read(&job->args[OPDOCK_LERP_WEIGHT], out, index);
    return (struct inputs){exact_read(&job->args[OPDOCK_LERP_START], out, index),
                           exact_read(&job->args[OPDOCK_LERP_END], out, index),
                           exact_round(weight, wide ? OPDOCK_F64 : OPDOCK_F32), wide};
}

static float lerp_f32(float start, float end, float w, bool fused) {
    float d = end - start;
    if (fabsf(w) < 0.5F)
        return fused ? fmaf(w, d, start) : start + w * d;
    return fused ? fmaf(-d, 1 - w, end) : end - d * (1 - w);
}

static double lerp_f64(double start, double end, double w, bool fused) {
    double d = end - start;
    if (fabs(w) < 0.5)
        return fused ? fma(w, d, start) : start + w * d;
    return fused ? fma(-d, 1 - w, end) : end - d * (1 - w);
}

static long double lerp(struct inputs in, bool fused) {
    if (in.wide)
        return lerp_f64((double)in.start, (double)in.end, (double)in.weight, fused);
    return lerp_f32((float)in.start, (float)in.end, (float)in.weight, fused);
}

static void lerp_element(const opdock_job *job, int64_t index) {
    exact_write(&job->args[OPDOCK_LERP_OUT], index, lerp(inputs_at(job, index), false));
}

opdock_status lerp_reference(const opdock_job *job) {
    return exact_run(job, lerp_element, job->args[OPDOCK_LERP_OUT].count);
}

/* Whether `got` is the rounding of something within the tolerance of `right`. */
static bool is_near(long double got, long double right, struct inputs in, opdock_type type) {
    if (!isfinite(right))
        return isnan(right) ? isnan(got) : got == right;
    long double size = (fabsl(in.start) + fabsl(in.end)) * (1 + fabsl(in.weight));
    long double tolerance =
        in.wide ? size * DBL_EPSILON + DBL_TRUE_MIN : size * FLT_EPSILON + FLT_TRUE_MIN;
    return got >= exact_round(right - tolerance, type) &&
           got <= exact_round(right + tolerance, type);
}

/* Both forms are tried, as a product that overflows alone need not when fused. */
opdock_status lerp_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    for (int64_t index = 0; index < got->count; index++) {
        struct inputs in = inputs_at(expected, index);
        long double value = exact_read(got, got, index);
        if (!is_near(value, lerp(in, false), in, got->type) &&
            !is_near(value, lerp(in, true), in, got->type))
            return opdock_fail_element(expected, param, got, index, OPDOCK_LERP_OUT);
    }
    return OPDOCK_OK;
}
