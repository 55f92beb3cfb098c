/* Converts contiguous elements between any two dtypes, by copy's rules. The compiler vectorises the
 * plain loops. Halves and fp8 go through f32, a batch at a time. */
#include "kernels.h"
#include "simd/floats.h"

#include <float.h>
#include <math.h>
#include <stdalign.h>

enum { BATCH = 256 };

INLINE int64_t integer_at(const void *from, opdock_type type, int64_t i) {
    switch (type) {
    case OPDOCK_BOOL: return ((const uint8_t *)from)[i] != 0;
    case OPDOCK_I8: return ((const int8_t *)from)[i];
    case OPDOCK_I16: return ((const int16_t *)from)[i];
    case OPDOCK_I32: return ((const int32_t *)from)[i];
    case OPDOCK_U8: return ((const uint8_t *)from)[i];
    case OPDOCK_U16: return ((const uint16_t *)from)[i];
    case OPDOCK_U32: return ((const uint32_t *)from)[i];
    default: return ((const int64_t *)from)[i];
    }
}

/* Before AVX-512 only signed lanes convert, so unsigned values are shifted into that range and
 * back. */
INLINE double f64_at(const void *from, opdock_type type, int64_t i) {
    switch (type) {
    case OPDOCK_F32: return ((const float *)from)[i];
    case OPDOCK_F64: return ((const double *)from)[i];
    case OPDOCK_U64: return (double)((const uint64_t *)from)[i];
    case OPDOCK_BOOL:
    case OPDOCK_U8:
    case OPDOCK_U16:
    case OPDOCK_U32: return (int32_t)((uint32_t)integer_at(from, type, i) ^ 1U << 31) + 0x1p31;
    default: return (double)integer_at(from, type, i);
    }
}

INLINE float f32_at(const void *from, opdock_type type, int64_t i) {
    switch (type) {
    case OPDOCK_F32: return ((const float *)from)[i];
    case OPDOCK_F64:
    case OPDOCK_U32: return (float)f64_at(from, type, i);
    case OPDOCK_U64: return (float)((const uint64_t *)from)[i];
    case OPDOCK_BOOL:
    case OPDOCK_U8:
    case OPDOCK_U16: return (float)((int32_t)integer_at(from, type, i) - 1) + 1;
    default: return (float)integer_at(from, type, i);
    }
}

/* Clears the low bits, and sets the one above them if any was set. */
INLINE uint64_t rounded_to_odd(uint64_t bits, int low_bits) {
    const uint64_t low = ((uint64_t)1 << low_bits) - 1;
    return (bits | ((bits & low) + low)) & ~low;
}

/* Returns the element rounded to odd, with two more significand bits than any half has. Rounding
 * that to a half equals rounding the original once, and so few bits fit even in a subnormal f32. A
 * large integer is first rounded to f64 in the same way. */
INLINE float odd_f32_at(const void *from, opdock_type type, int64_t i) {
    enum { KEPT_DIGITS = 11 + 2 };
    double value = f64_at(from, type, i);
    uint64_t bits = 0;
    if (type == OPDOCK_I64 || type == OPDOCK_U64) {
        bits = rounded_to_odd(((const uint64_t *)from)[i], 64 - DBL_MANT_DIG);
        value = fabs(value) < 0x1p53 ? value : f64_at(&bits, type, 0);
    }
    memcpy(&bits, &value, sizeof bits);
    bits = rounded_to_odd(bits, DBL_MANT_DIG - KEPT_DIGITS);
    memcpy(&value, &bits, sizeof bits);
    return (float)value;
}

/* Truncates and saturates; NaN gives 0. Only a value that is in range reaches the conversion. */
#define DEFINE_SATURATED(name, real)                                                               \
    INLINE int64_t name(real value, opdock_type type) {                                            \
        const int digits = 8 * opdock_type_size(type) - opdock_is_signed(type);                    \
        const uint64_t max = UINT64_MAX >> (64 - digits);                                          \
        const real past = 2 * (real)((max >> 1) + 1);                                              \
        const real min = opdock_is_signed(type) ? -past : 0;                                       \
        const real raised = value < min ? min : value;                                             \
        const real inside = raised < past ? raised : 0;                                            \
        if (digits < 32)                                                                           \
            return value >= past ? (int32_t)max : (int32_t)inside;                                 \
        return (int64_t)(value >= past ? max                                                       \
                         : digits < 64 ? (uint64_t)(int64_t)inside                                 \
                                       : (uint64_t)inside);                                        \
    }
DEFINE_SATURATED(saturated_f32, float)
DEFINE_SATURATED(saturated_f64, double)

INLINE int64_t as_integer_at(const void *from, opdock_type type, int64_t i, opdock_type to_type) {
    if (type == OPDOCK_F32)
        return to_type == OPDOCK_BOOL ? f32_at(from, type, i) != 0
                                      : saturated_f32(f32_at(from, type, i), to_type);
    if (type == OPDOCK_F64)
        return to_type == OPDOCK_BOOL ? f64_at(from, type, i) != 0
                                      : saturated_f64(f64_at(from, type, i), to_type);
    return to_type == OPDOCK_BOOL ? integer_at(from, type, i) != 0 : integer_at(from, type, i);
}

/* Where `to_type` is a half or fp8, this writes the f32 that is then rounded to it. */
INLINE void convert_pair(void *restrict to, opdock_type to_type, const void *restrict from,
                         opdock_type type, int64_t count) {
    const int size = opdock_type_size(to_type);
    for (int64_t i = 0; i < count; i++) {
        if (to_type == OPDOCK_F64)
            ((double *)to)[i] = f64_at(from, type, i);
        else if (to_type == OPDOCK_F32)
            ((float *)to)[i] = f32_at(from, type, i);
        else if (to_type == OPDOCK_F16)
            ((float *)to)[i] = odd_f32_at(from, type, i);
        else if (size == 1)
            ((uint8_t *)to)[i] = (uint8_t)as_integer_at(from, type, i, to_type);
        else if (size == 2)
            ((uint16_t *)to)[i] = (uint16_t)as_integer_at(from, type, i, to_type);
        else if (size == 4)
            ((uint32_t *)to)[i] = (uint32_t)as_integer_at(from, type, i, to_type);
        else
            ((int64_t *)to)[i] = as_integer_at(from, type, i, to_type);
    }
}

#define ALL_BUT_HALVES(X)                                                                          \
    X(BOOL) X(I8) X(I16) X(I32) X(I64) X(U8) X(U16) X(U32) X(U64) X(F32) X(F64)

INLINE void convert_from(void *to, opdock_type to_type, const void *from, opdock_type type,
                         int64_t count) {
#define TO(t)                                                                                      \
    case OPDOCK_##t: convert_pair(to, OPDOCK_##t, from, type, count); break;
    switch (to_type) {
        ALL_BUT_HALVES(TO)
    default:
        convert_pair(to, opdock_type_size(type) < 4 ? OPDOCK_F32 : OPDOCK_F16, from, type, count);
    }
}

static void convert_plain(void *to, opdock_type to_type, const void *from, opdock_type type,
                          int64_t count) {
#define FROM(t)                                                                                    \
    case OPDOCK_##t: convert_from(to, to_type, from, OPDOCK_##t, count); break;
    switch (type) {
        ALL_BUT_HALVES(FROM)
    default: break;
    }
}

INLINE void widen(char *to, const char *from, opdock_type type, int64_t count) {
    const int64_t step = (int64_t)LANES * opdock_type_size(type);
    for (; count >= LANES; count -= LANES, from += step, to += VEC_BYTES)
        vec_store(to, (vec)load_floats(type, from, LANES), false);
    if (count)
        vec_store_part(to, (vec)load_floats(type, from, count), 4 * (size_t)count);
}

INLINE vec narrowed(const char *from, opdock_type half, int64_t count) {
    const vf32 lower = (vf32)vec_load(from, 4 * count);
    const vf32 upper = (vf32)vec_load(from + VEC_BYTES, 4 * count - VEC_BYTES);
    return vec_narrow(half, lower, upper);
}

INLINE void narrow(char *to, const char *from, opdock_type half, int64_t count) {
    const int64_t both = VEC_BYTES / 2;
    for (; count >= both; count -= both, from += 4 * both, to += VEC_BYTES)
        vec_store(to, narrowed(from, half, both), false);
    if (count)
        vec_store_part(to, narrowed(from, half, count), 2 * (size_t)count);
}

/* Rounds to nearest even, and saturates. Adding `grid` rounds to the spacing of the subnormals. */
INLINE void narrow_to_fp8(uint8_t *restrict to, const float *restrict from, opdock_type type,
                          int64_t count) {
    const bool e4m3 = type == OPDOCK_F8E4M3;
    const int dropped = e4m3 ? 20 : 21;
    const int32_t rebias = (127 - (e4m3 ? 7 : 15)) << 23;
    const int32_t largest = e4m3 ? 0x7e : 0x7b;
    const int32_t infinity = 0x7f800000;
    const float grid = e4m3 ? 0x1p14F : 0x1p7F;
    for (int64_t i = 0; i < count; i++) {
        const float on_grid = fabsf(from[i]) + grid;
        uint32_t bits = 0;
        uint32_t subnormal = 0;
        memcpy(&bits, &from[i], sizeof bits);
        memcpy(&subnormal, &on_grid, sizeof subnormal);
        const int32_t size = (int32_t)(bits & INT32_MAX);
        int32_t code =
            (size - rebias + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
        code = size < rebias + (1 << 23) ? (int32_t)(subnormal & 0xff) : code;
        code = code > largest ? largest + (!e4m3 && size == infinity) : code;
        to[i] = (uint8_t)((uint32_t)(size > infinity ? 0x7f : code) | (bits >> 24 & 0x80));
    }
}

/* A finite f64 that is too large for f32 must not reach fp8 as an infinity. */
static void keep_finite(float *restrict rounded, const double *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        rounded[i] = fabs(from[i]) > FLT_MAX && fabs(from[i]) <= DBL_MAX
                         ? copysignf(FLT_MAX, rounded[i])
                         : rounded[i];
}

static bool is_narrow(opdock_type type) {
    return opdock_is_half(type) || opdock_is_fp8(type);
}

/* Converts in one step. If either type is a half or fp8, the other is taken to be f32. */
static void convert_once(void *to, opdock_type to_type, const void *from, opdock_type type,
                         int64_t count) {
    if (type == OPDOCK_F16)
        widen(to, from, OPDOCK_F16, count);
    else if (type == OPDOCK_BF16)
        widen(to, from, OPDOCK_BF16, count);
    else if (type == OPDOCK_F8E4M3)
        widen(to, from, OPDOCK_F8E4M3, count);
    else if (type == OPDOCK_F8E5M2)
        widen(to, from, OPDOCK_F8E5M2, count);
    else if (type == OPDOCK_F32 && to_type == OPDOCK_F8E4M3)
        narrow_to_fp8(to, from, OPDOCK_F8E4M3, count);
    else if (type == OPDOCK_F32 && to_type == OPDOCK_F8E5M2)
        narrow_to_fp8(to, from, OPDOCK_F8E5M2, count);
    else if (type == OPDOCK_F32 && to_type == OPDOCK_F16)
        narrow(to, from, OPDOCK_F16, count);
    else if (type == OPDOCK_F32 && to_type == OPDOCK_BF16)
        narrow(to, from, OPDOCK_BF16, count);
    else
        convert_plain(to, to_type, from, type, count);
}

void FOR_ISA(convert)(void *to, opdock_type to_type, const void *from, opdock_type from_type,
                      int64_t count) {
    if (to_type == OPDOCK_F32 || from_type == OPDOCK_F32 ||
        !(is_narrow(to_type) || is_narrow(from_type))) {
        convert_once(to, to_type, from, from_type, count);
        return;
    }
    alignas(VEC_BYTES) float floats[BATCH];
    for (int64_t done = 0; done < count; done += BATCH) {
        const int64_t batch = count - done < BATCH ? count - done : BATCH;
        convert_once(floats, to_type, (const char *)from + done * opdock_type_size(from_type),
                     from_type, batch);
        if (from_type == OPDOCK_F64 && to_type == OPDOCK_F8E5M2)
            keep_finite(floats, (const double *)from + done, batch);
        convert_once((char *)to + done * opdock_type_size(to_type), to_type, floats, OPDOCK_F32,
                     batch);
    }
}
