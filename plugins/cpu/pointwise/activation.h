/* The activation functions, on vectors of f32. All that are smooth rest on one exponential. */
#ifndef OPDOCK_CPU_ACTIVATION_H
#define OPDOCK_CPU_ACTIVATION_H

#include "simd/floats.h"

#include <opdock/positions.h>

/* The coefficients come highest first. */
INLINE vf32 polynomial(vf32 x, const float *coefficients, int64_t count) {
    vf32 sum = splat(coefficients[0]);
    EACH (i, count - 1)
        sum = vec_fma_f32(sum, x, splat(coefficients[i + 1]));
    return sum;
}

/* e^x is power * (1 + excess). */
struct exponential {
    vf32 power, excess;
};

/* For x within [-88, 88.7]. The power is 0 at the lower end, and infinite at the upper. */
INLINE struct exponential split_exponential(vf32 x) {
    static const float series[] = {0.00139464857F, 0.0083666062F, 0.0416662805F, 0.166665435F,
                                   0.5F};
    const float rounder = 0x1.8p23F + 127;
    const vf32 shifted = vec_fma_f32(x, splat(1.44269504F), splat(rounder));
    const vf32 whole = shifted - rounder;
    /* ln 2 is in two parts, of which the first multiplies exactly. */
    const vf32 rest =
        vec_fma_f32(whole, splat(2.12194440e-4F), vec_fma_f32(whole, splat(-0.693359375F), x));
    return (struct exponential){(vf32)((vu32)shifted << 23),
                                vec_fma_f32(rest * rest, polynomial(rest, series, 5), rest)};
}

/* numerator / (1 + e^-x). */
INLINE vf32 over_logistic(vf32 numerator, vf32 x) {
    const struct exponential e =
        split_exponential(vec_max_f32(splat(-80), vec_min_f32(splat(88.7F), -x)));
    return numerator / vec_fma_f32(e.power, e.excess + 1, splat(1));
}

/* -inf times a share of 0 would be NaN, where -0 is right. A NaN stays. */
INLINE vf32 without_minus_infinity(vf32 x) {
    return vec_max_f32(splat(-1000), x);
}

/* The normal distribution's tail is e^(-x²/2) times a function that is nearly a polynomial in
 * 1 / (1 + 0.3 |x|). */
INLINE vf32 gelu(vf32 x) {
    static const float series[] = {0.0359316431F, -0.158275545F, 0.2082057F,   -0.0553929172F,
                                   0.129468665F,  0.0996376723F, 0.120798327F, 0.119626395F};
    const vf32 size = vec_min_f32(splat(13.25F), absolute(x));
    const vf32 t = 1 / vec_fma_f32(size, splat(0.3F), splat(1));
    const struct exponential e = split_exponential(size * size * -0.5F);
    const vf32 tail = polynomial(t, series, 8) * vec_fma_f32(t, e.excess, t) * e.power;
    return without_minus_infinity(x) * where_below(x, splat(0), tail, 1 - tail);
}

INLINE vf32 hyperbolic_tangent(vf32 x) {
    const struct exponential e = split_exponential(2 * vec_min_f32(splat(10), absolute(x)));
    const vf32 less_one = vec_fma_f32(e.power, e.excess, e.power - 1);
    return (vf32)((vu32)(less_one / (less_one + 2)) | ((vu32)x & 0x80000000));
}

INLINE vf32 activated(vf32 x, opdock_activation activation) {
    switch (activation) {
    case OPDOCK_ACTIVATION_NONE: return x;
    case OPDOCK_ACTIVATION_RELU: return vec_max_f32(splat(0), x);
    case OPDOCK_ACTIVATION_SILU: return over_logistic(without_minus_infinity(x), x);
    case OPDOCK_ACTIVATION_GELU: return gelu(x);
    case OPDOCK_ACTIVATION_GELU_TANH:
        return over_logistic(without_minus_infinity(x),
                             x * vec_fma_f32(x * x, splat(0.0713548163F), splat(1.59576912F)));
    case OPDOCK_ACTIVATION_SIGMOID: return over_logistic(splat(1), x);
    default: return hyperbolic_tangent(x);
    }
}

#endif
