/* Vectors of f32: loading them from any dtype, and reducing them. */
#ifndef OPDOCK_CPU_FLOATS_H
#define OPDOCK_CPU_FLOATS_H

#include "vec.h"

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

/* Stores the first `bytes` of a vector. `bytes` is clamped to [0, VEC_BYTES]. */
INLINE void store_some(void *to, vec value, int64_t bytes) {
    if (bytes >= VEC_BYTES)
        vec_store(to, value, false);
    else if (bytes > 0)
        vec_store_part(to, value, (size_t)bytes);
}

INLINE vf32 absolute(vf32 value) {
    return (vf32)((vu32)value & INT32_MAX);
}

/* `yes` where a < b, and else `no`. */
INLINE vf32 where_below(vf32 a, vf32 b, vf32 yes, vf32 no) {
    return (vf32)mask_select(4, vec_compare(OPDOCK_F32, OPDOCK_LT, (vec)a, (vec)b), (vec)yes,
                             (vec)no);
}

/* e5m2 is the upper byte of an f16. e4m3 fits one bit lower, where it reads 256 times too small,
 * and only its NaN carries into the exponent's top bit. */
INLINE vf32 widen_fp8(opdock_type type, vec bytes) {
    const vu16 wide = (vu16)vec_widen_i8(bytes);
    if (type == OPDOCK_F8E5M2)
        return vec_widen_f16((vec)(wide << 8));
    const vu16 half = wide << 7 & 0xbfff;
    return vec_widen_f16((vec)(half | ((half + 0x80) & 0x4000))) * 256;
}

/* Loads up to a vector of contiguous elements, padded with zeros. The type is f32, a half, fp8, i8
 * or u8. */
INLINE vf32 load_floats(opdock_type type, const char *from, int64_t count) {
    if (type == OPDOCK_F32)
        return (vf32)vec_load(from, 4 * count);
    if (opdock_is_half(type))
        return vec_load_widened(type, from, 2 * count);
    const vec bytes = count < LANES ? vec_load(from, count) : vec_load_quarter(from);
    return opdock_is_fp8(type)
               ? widen_fp8(type, bytes)
               : __builtin_convertvector(vec_widen_bytes(bytes, type == OPDOCK_I8), vf32);
}

/* Stores up to two vectors as contiguous f32 or halves. */
INLINE void store_floats(opdock_type type, char *to, vf32 lower, vf32 upper, int64_t count) {
    if (type == OPDOCK_F32) {
        store_some(to, (vec)lower, 4 * count);
        store_some(to + VEC_BYTES, (vec)upper, 4 * count - VEC_BYTES);
    } else {
        store_some(to, vec_narrow(type, lower, upper), 2 * count);
    }
}

/* Every lane of the result is the sum of all lanes. */
INLINE vf32 sum_lanes(vf32 value) {
    EACH (step, __builtin_ctz(LANES))
        value += (vf32)vec_swap_words((vec)value, 1 << step);
    return value;
}

#endif
