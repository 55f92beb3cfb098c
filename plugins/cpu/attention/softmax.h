/* The steps from a score to its weight, and from a row's partial results to its sum. */
#ifndef OPDOCK_CPU_ATTENTION_SOFTMAX_H
#define OPDOCK_CPU_ATTENTION_SOFTMAX_H

#include "real.h"

/* Returns what to subtract from a row's scores: its maximum, or 0 while all are masked, so that
 * their weights are still 0. */
INLINE vreal softmax_offset(vreal max) {
    return where(max, OPDOCK_EQ, splat(MASKED), splat(0), max);
}

/* Adds the mask's bias. A masked score stays masked, even if the key is not finite. */
INLINE vreal biased(vreal score, vreal bias) {
    return where(bias, OPDOCK_EQ, splat(MASKED), bias, score + bias);
}

/* Taylor's series of (2^x - 1) / x, highest term first. */
static const real taylor[] = {
    (real)2.5678435993488196e-11, (real)4.44553827187081e-10,   (real)7.054911620801121e-09,
    (real)1.0178086009239696e-07, (real)1.3215486790144305e-06, (real)1.5252733804059838e-05,
    (real)1.5403530393381606e-04, (real)1.3333558146428441e-03, (real)9.618129107628477e-03,
    (real)5.5504108664821576e-02, (real)0.2402265069591007,     (real)0.6931471805599453};
enum { TAYLOR_TERMS = sizeof taylor / sizeof *taylor };

/* 2^x is power * (1 + rest * slope). */
struct exponential {
    vreal power, rest, slope;
};

/* The nearest integer to x goes into the exponent, and the rest through the series. */
INLINE struct exponential split_power(vreal x, const real *series, int terms) {
    const real rounder = (real)((int64_t)3 << (FRACTION_BITS - 1)) + EXPONENT_BIAS;
    const vreal shifted = x + rounder; /* its low bits are the exponent */
    const vreal rest = x - (shifted - rounder);
    vreal slope = splat(series[0]);
    EACH (i, terms - 1)
        slope = vec_fma(slope, rest, splat(series[i + 1]));
    return (struct exponential){(vreal)((vbits)shifted << FRACTION_BITS), rest, slope};
}

/* Computes 2^x for x <= 0: exactly 1 at 0, and NaN for NaN. The relative error is about the type's
 * epsilon, or 1e-4 if `coarse`. */
INLINE vreal power_of_two(vreal x, bool coarse) {
    static const real fitted[] = {0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F,
                                  0.693147004F};
    static const real rough[] = {0.0550089292F, 0.242210969F, 0.693282902F};
    const struct exponential e = REAL_BITS == 64 ? split_power(x, taylor, TAYLOR_TERMS)
                                 : coarse        ? split_power(x, rough, 3)
                                                 : split_power(x, fitted, 5);
    return where(x, OPDOCK_LT, splat(MIN_EXPONENT), splat(0),
                 vec_fma(e.slope, e.rest, splat(1)) * e.power);
}

/* Computes tanh(x) as -m / (2 + m), where m is e^(-2|x|) - 1, so that it is accurate near 0. */
INLINE vreal hyperbolic_tangent(vreal x) {
    enum { TERMS = REAL_BITS == 64 ? TAYLOR_TERMS : 7 };
    const vbits sign = (vbits)x & (vbits)-splat(0);
    const vreal exponent = (vreal)((vbits)x ^ sign) * (real)(-2 * M_LOG2E);
    const struct exponential e =
        split_power(max_of(splat(-64), exponent), taylor + TAYLOR_TERMS - TERMS, TERMS);
    const vreal less_one = vec_fma(e.slope * e.rest, e.power, e.power - 1);
    return (vreal)((vbits)(less_one / (-2 - less_one)) ^ sign);
}

/* Replaces whole vectors of dot products by the tanh of softcap's formula. */
static inline void cap_scores(real *scores, int64_t count, real cap_scale) {
    for (int64_t i = 0; i < count; i += LANES)
        store(scores + i, hyperbolic_tangent(load(scores + i) * cap_scale));
}

/* The factors for the sums of a row's earlier chunks, and for those of one more. */
struct rescale {
    double earlier, own;
};

/* Adds a chunk to a row's maximum and total, which are in f64 so that rounding error does not grow
 * with the number of chunks. */
INLINE struct rescale merge_chunk(double *max, double *total, double own_max, double own_total,
                                  double exp2_scale) {
    struct rescale by = {1, 1};
    if (own_max > *max) {
        by.earlier = *total == 0 ? 0 : exp2((*max - own_max) * exp2_scale);
        *max = own_max;
    } else if (own_max < *max) {
        by.own = exp2((own_max - *max) * exp2_scale);
    }
    *total = *total * by.earlier + own_total * by.own;
    return by;
}

#endif
