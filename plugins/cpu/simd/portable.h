/* The fallback for any processor, written with the compiler's vector types alone: see vec.h. */
#include "unmasked.h"

/* Picks lanes from `a` followed by `b`. */
#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

INLINE vec vec_load_half(const char *from) {
    uint64_t bits = 0;
    memcpy(&bits, from, sizeof bits);
    return (vec)(vu64){bits, 0};
}

INLINE vec vec_load_lane(const char *from) {
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void vec_store_lane(char *to, vec value, int lane) {
    (void)lane;
    memcpy(to, &value, sizeof value);
}

INLINE vec vec_interleave(int size, bool upper, vec a, vec b) {
    switch (size) {
    case 1:
        return upper ? SHUFFLE(vec, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15,
                               31)
                     : SHUFFLE(vec, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    case 2:
        return (vec)(upper ? SHUFFLE(vu16, a, b, 4, 12, 5, 13, 6, 14, 7, 15)
                           : SHUFFLE(vu16, a, b, 0, 8, 1, 9, 2, 10, 3, 11));
    case 4: return (vec)(upper ? SHUFFLE(vu32, a, b, 2, 6, 3, 7) : SHUFFLE(vu32, a, b, 0, 4, 1, 5));
    default: return (vec)(upper ? SHUFFLE(vu64, a, b, 1, 3) : SHUFFLE(vu64, a, b, 0, 2));
    }
}

INLINE void vec_stream(char *to, vec value) {
    memcpy(to, &value, sizeof value);
}

INLINE vmask mask_join(int lane_bytes, vmask lower, vmask upper) {
    (void)lane_bytes;
    return SHUFFLE(vec, lower, upper, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}

INLINE vec vec_half_keys(vec halves) {
    vi16 negative = (vi16)halves >> 15;
    return (vec)((((vi16)halves & 0x7fff) ^ negative) - negative);
}

INLINE vu32 vec_widen_u16(vec value) {
    const vec zeros = {0};
    return (vu32)SHUFFLE(vu16, value, zeros, 0, 8, 1, 9, 2, 10, 3, 11);
}

INLINE vec vec_load_quarter(const char *from) {
    uint32_t bits = 0;
    memcpy(&bits, from, sizeof bits);
    return (vec)(vu32){bits, 0, 0, 0};
}

INLINE vi32 vec_widen_bytes(vec value, bool is_signed) {
    const vec twice = vec_interleave(1, false, value, value);
    const vec repeated = vec_interleave(2, false, twice, twice);
    return is_signed ? (vi32)repeated >> 24 : (vi32)((vu32)repeated >> 24);
}

INLINE vi16 vec_widen_i8(vec value) {
    return (vi16)vec_interleave(1, false, value, value) >> 8;
}

INLINE vec vec_swap_words(vec value, int apart) {
    return (vec)(apart == 1 ? SHUFFLE(vu32, value, value, 1, 0, 3, 2)
                            : SHUFFLE(vu32, value, value, 2, 3, 0, 1));
}

INLINE vi32 vec_byte_of_words(vec value, int64_t byte) {
    return (vi32)((vu32)value >> (uint32_t)(8 * byte) & 0xff);
}

INLINE vec vec_deal_lanes(bool odd, vec a, vec b) {
    return odd ? b : a;
}

INLINE vec vec_high_halves(vu32 lower, vu32 upper) {
    return (vec)SHUFFLE(vu16, lower, upper, 1, 3, 5, 7, 9, 11, 13, 15);
}

/* Changes the exponent's bias from 15 to 127. A subnormal is given a hidden bit, which a
 * subtraction then removes, so that no slow f32 subnormal arises. */
INLINE vf32 vec_widen_f16(vec value) {
    const uint32_t rebias = (127U - 15) << 23;
    vu32 bits = vec_widen_u16(value);
    vi32 size = (vi32)(bits & 0x7fff);
    vu32 normal = ((vu32)size << 13) + rebias + ((vu32)(size >= 0x7c00) & rebias);
    vf32 subnormal = (vf32)(normal + (1U << 23)) - 0x1p-14F;
    vec magnitude = mask_select(4, (vec)(size < 0x400), (vec)subnormal, (vec)normal);
    return (vf32)((vu32)magnitude | (bits & 0x8000) << 16);
}

/* Rounds to the nearest even f16, in the upper 16 bits. Adding 0.5 rounds to the spacing of f16's
 * subnormals. */
INLINE vu32 round_f16(vf32 value) {
    const vu32 zeros = {0};
    vu32 size = (vu32)value & 0x7fffffff;
    vu32 normal = (size - ((127U - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    vu32 subnormal = (vu32)((vf32)size + 0.5F) - 0x3f000000;
    vu32 special = (zeros + 0x7c00) | ((vu32)((vi32)size > 0x7f800000) & 0x200);
    vec finite = mask_select(4, (vec)((vf32)size < 0x1p-14F), (vec)subnormal, (vec)normal);
    vec magnitude = mask_select(4, (vec)((vf32)size < 0x1p16F), finite, (vec)special);
    return (vu32)magnitude << 16 | ((vu32)value & 0x80000000);
}

INLINE vec vec_narrow_f16(vf32 lower, vf32 upper) {
    return vec_high_halves(round_f16(lower), round_f16(upper));
}

INLINE vf32 vec_max_f32(vf32 a, vf32 b) {
    return (vf32)mask_select(4, (vec)(a > b), (vec)a, (vec)b);
}

INLINE vf32 vec_min_f32(vf32 a, vf32 b) {
    return (vf32)mask_select(4, (vec)(a < b), (vec)a, (vec)b);
}

INLINE vf32 vec_fma_f32(vf32 a, vf32 b, vf32 c) {
    return a * b + c;
}

INLINE vf64 vec_fma_f64(vf64 a, vf64 b, vf64 c) {
    return a * b + c;
}
