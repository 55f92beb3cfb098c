/* The vector arithmetic of moe_route. */
#ifndef OPDOCK_CPU_SELECTION_MOE_MATH_H
#define OPDOCK_CPU_SELECTION_MOE_MATH_H

#include "simd/vec.h"

#include <math.h>

enum { FLOATS = VEC_BYTES / sizeof(float) };

INLINE vf32 splat(float value) {
    return (vf32){0} + value;
}

INLINE vf32 choose(vi32 mask, vf32 then, vf32 otherwise) {
    return (vf32)((mask & (vi32)then) | (~mask & (vi32)otherwise));
}

INLINE vf32 load_floats(const float *from) {
    return (vf32)vec_load((const char *)from, VEC_BYTES);
}

INLINE void store_floats(float *to, vf32 value) {
    vec_store((char *)to, (vec)value, false);
}

/* Computes e^x for x <= 0 as 2^n e^r, with |r| at most ln(2) / 2. The power of two is applied in
 * two halves, so that the result can be subnormal. NaN gives NaN. */
INLINE vf32 exponential(vf32 x) {
    static const float series[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1, 1};
    const float rounder = 0x1.8p23F; /* leaves an integer in the low bits of a sum */
    x = vec_max_f32(splat(-105), x);
    const vf32 shifted = vec_fma_f32(x, splat((float)M_LOG2E), splat(rounder));
    const vf32 n = shifted - rounder;
    vf32 r = vec_fma_f32(n, splat(-0x1.62ep-1F), x); /* ln 2, split into a high and a low part */
    r = vec_fma_f32(n, splat((float)(0x1.62ep-1 - M_LN2)), r);
    vf32 sum = splat(series[0]);
    for (size_t i = 1; i < sizeof series / sizeof *series; i++)
        sum = vec_fma_f32(sum, r, splat(series[i]));
    const vu32 exponents = (vu32)shifted - (vu32)splat(rounder) + 2 * 127;
    return sum * (vf32)(exponents / 2 << 23) * (vf32)((exponents - exponents / 2) << 23);
}

INLINE vf32 sigmoid_of(vf32 x) {
    const vf32 power = exponential((vf32)((vi32)x | INT32_MIN));
    return choose(x < 0.F, power, splat(1)) / (1.F + power);
}

#endif
