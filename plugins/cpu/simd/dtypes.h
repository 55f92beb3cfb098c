/* Loads vectors of f32 from narrower dtypes, and stores them as halves. */
#ifndef OPDOCK_CPU_DTYPES_H
#define OPDOCK_CPU_DTYPES_H

#include "vec.h"

/* Stores the first `bytes` of a vector. `bytes` is clamped to [0, VEC_BYTES]. */
INLINE void store_some(void *to, vec value, int64_t bytes) {
    if (bytes >= VEC_BYTES)
        vec_store(to, value, false);
    else if (bytes > 0)
        vec_store_part(to, value, (size_t)bytes);
}

/* e5m2 is the upper byte of an f16. e4m3 fits one bit lower, where it reads 256 times too small,
 * and only its NaN carries into the exponent's top bit. */
INLINE vec fp8_as_f16(opdock_type type, vec bytes) {
    const vu16 wide = (vu16)vec_widen_i8(bytes);
    if (type == OPDOCK_F8E5M2)
        return (vec)(wide << 8);
    const vu16 half = wide << 7; /* both of its top bits are the sign */
    return (vec)(half ^ ((half + 0x80) & 0x4000));
}

INLINE vf32 widen_fp8(opdock_type type, vec bytes) {
    const vf32 wide = vec_widen_f16(fp8_as_f16(type, bytes));
    return type == OPDOCK_F8E4M3 ? wide * 256 : wide;
}

/* Loads up to a vector of contiguous elements, padded with zeros. The type is f32, a half, fp8, i8
 * or u8. */
INLINE vf32 load_floats(opdock_type type, const char *from, int64_t count) {
    if (type == OPDOCK_F32)
        return (vf32)vec_load(from, 4 * count);
    if (opdock_is_half(type))
        return vec_load_widened(type, from, 2 * count);
    const vec bytes = count < VEC_BYTES / 4 ? vec_load(from, count) : vec_load_quarter(from);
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

#endif
