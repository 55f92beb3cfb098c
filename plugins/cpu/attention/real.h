/* Vectors of the type that attention's kernels compute in: f32, or f64 where REAL_BITS is 64. */
#ifndef OPDOCK_CPU_ATTENTION_REAL_H
#define OPDOCK_CPU_ATTENTION_REAL_H

#include "simd/vec.h"

#include <math.h>

/* A weight below 2^MIN_EXPONENT becomes 0. That keeps subnormals, which are slow, out of the
 * sums. */
#if REAL_BITS == 64
typedef double real;
typedef vf64 vreal;
typedef vu64 vbits;
#define REAL_TYPE OPDOCK_F64
#define vec_fma vec_fma_f64
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023, MIN_EXPONENT = -512 };
#else
typedef float real;
typedef vf32 vreal;
typedef vu32 vbits;
#define REAL_TYPE OPDOCK_F32
#define vec_fma vec_fma_f32
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127, MIN_EXPONENT = -64 };
#endif

enum { REAL_BYTES = sizeof(real), LANES = VEC_BYTES / REAL_BYTES };

#define FOR_KERNEL(name) JOIN_EXPANDED(FOR_ISA(name), KERNEL)
/* An unrolled loop for a constant count, so that the arrays it indexes stay in registers. */
#define EACH(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; i < (count); i++)
#define MASKED ((real)-INFINITY) /* the score of a key that is not attended to */

INLINE vreal splat(real value) {
    return value - (vreal){0};
}

INLINE vreal load(const real *from) {
    return (vreal)vec_load((const char *)from, VEC_BYTES);
}

INLINE void store(real *to, vreal value) {
    vec_store((char *)to, (vec)value, false);
}

/* Loads up to a vector of contiguous elements, padded with zeros. */
INLINE vreal load_as_reals(opdock_type type, const char *from, int64_t count) {
    return type == REAL_TYPE ? (vreal)vec_load(from, count * REAL_BYTES)
                             : (vreal)vec_load_widened(type, from, 2 * count);
}

/* `yes` where the relation holds between a and b, and else `no`. */
INLINE vreal where(vreal a, opdock_pointwise_op relation, vreal b, vreal yes, vreal no) {
    return (vreal)mask_select(REAL_BYTES, vec_compare(REAL_TYPE, relation, (vec)a, (vec)b),
                              (vec)yes, (vec)no);
}

INLINE vreal max_of(vreal a, vreal b) {
#if REAL_BITS == 64
    return where(b, OPDOCK_LT, a, a, b);
#else
    return vec_max_f32(a, b);
#endif
}

INLINE bool any_nonzero(vreal value) {
    bool any = false;
    for (int i = 0; i < LANES; i++)
        any |= value[i] != 0;
    return any;
}

/* Returns what to subtract from a row's scores: its maximum, or 0 while all are masked, so that
 * their weights are still 0. */
INLINE vreal softmax_offset(vreal max) {
    return where(max, OPDOCK_EQ, splat(MASKED), splat(0), max);
}

/* Adds the mask's bias. A masked score stays masked, even if the key is not finite. */
INLINE vreal biased(vreal score, vreal bias) {
    return where(bias, OPDOCK_EQ, splat(MASKED), bias, score + bias);
}

/* Computes 2^x for x <= 0: exactly 1 at 0, and NaN for NaN. The nearest integer goes into the
 * exponent, and the rest through a polynomial. The relative error is about the type's epsilon, or
 * 1e-4 if `coarse`. */
INLINE vreal power_of_two(vreal x, bool coarse) {
#if REAL_BITS == 64
    static const real fine[] = {
        2.5678435993488196e-11, 4.44553827187081e-10,   7.054911620801121e-09,
        1.0178086009239696e-07, 1.3215486790144305e-06, 1.5252733804059838e-05,
        1.5403530393381606e-04, 1.3333558146428441e-03, 9.618129107628477e-03,
        5.5504108664821576e-02, 0.2402265069591007,     0.6931471805599453};
#else
    static const real fine[] = {0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F,
                                0.693147004F};
#endif
    static const real rough[] = {0.0550089292F, 0.242210969F, 0.693282902F};
    const real *series = coarse ? rough : fine;
    const int terms = (int)((coarse ? sizeof rough : sizeof fine) / sizeof(real));
    const real rounder = (real)((int64_t)3 << (FRACTION_BITS - 1)) + EXPONENT_BIAS;
    const vreal shifted = x + rounder; /* its low bits are the exponent */
    const vreal rest = x - (shifted - rounder);
    vreal sum = splat(series[0]);
    EACH (i, terms - 1)
        sum = vec_fma(sum, rest, splat(series[i + 1]));
    const vreal power = vec_fma(sum, rest, splat(1)) * (vreal)((vbits)shifted << FRACTION_BITS);
    return where(x, OPDOCK_LT, splat(MIN_EXPONENT), splat(0), power);
}

#endif
