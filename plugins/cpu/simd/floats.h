/* Vectors of f32, and reducing them. */
#ifndef OPDOCK_CPU_FLOATS_H
#define OPDOCK_CPU_FLOATS_H

#include "dtypes.h"

enum { LANES = VEC_BYTES / sizeof(float) };

/* An unrolled loop for a constant count, so that the arrays it indexes stay in registers. */
#define EACH(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; i < (count); i++)

INLINE vf32 splat(float value) {
    return value - (vf32){0};
}

INLINE vf32 load_f32(const float *from) {
    return (vf32)vec_load((const char *)from, VEC_BYTES);
}

INLINE void store_f32(float *to, vf32 value) {
    vec_store((char *)to, (vec)value, false);
}

INLINE vf32 absolute(vf32 value) {
    return (vf32)((vu32)value & INT32_MAX);
}

/* `yes` where a < b, and else `no`. */
INLINE vf32 where_below(vf32 a, vf32 b, vf32 yes, vf32 no) {
    return (vf32)mask_select(4, vec_compare(OPDOCK_F32, OPDOCK_LT, (vec)a, (vec)b), (vec)yes,
                             (vec)no);
}

/* Every lane of the result is the sum of all lanes. */
INLINE vf32 sum_lanes(vf32 value) {
    EACH (step, __builtin_ctz(LANES))
        value += (vf32)vec_swap_words((vec)value, 1 << step);
    return value;
}

#endif
