/* Vectors of the instruction set that this file is being compiled for.
 *
 * Kernels compute with the compiler's vector types. The instruction set's own header supplies what
 * those cannot say:
 *
 *   vec_load_part, vec_store_part   the first so many bytes; a load fills the rest with zeros
 *   vec_stream                      an aligned store that passes the caches
 *   vec_narrow_masks                two vectors of all-or-nothing lanes, as one of half-width lanes
 *   vec_widen_f16, vec_widen_u16    a vector's lower or upper half, in 32-bit lanes
 *   vec_narrow_f16, vec_high_halves two vectors of 32-bit lanes, as one of 16-bit lanes
 *   vec_fma_f32, vec_fma_f64        a * b + c, fused where the instruction set can */
#ifndef OPDOCK_CPU_VEC_H
#define OPDOCK_CPU_VEC_H

#include "fence.h"

#include <opdock/types.h>

#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define JOIN(name, isa) name##_##isa
#define JOIN_EXPANDED(name, isa) JOIN(name, isa)
#define FOR_ISA(name) JOIN_EXPANDED(name, ISA)

enum { vec_bytes_portable = 16, vec_bytes_avx2 = 32, vec_bytes_avx512 = 64 };
enum { VEC_BYTES = FOR_ISA(vec_bytes) };

#define VECTOR __attribute__((vector_size(VEC_BYTES)))
typedef uint8_t vec VECTOR;
typedef uint16_t vu16 VECTOR;
typedef uint32_t vu32 VECTOR;
typedef uint64_t vu64 VECTOR;
typedef int8_t vi8 VECTOR;
typedef int16_t vi16 VECTOR;
typedef int32_t vi32 VECTOR;
typedef int64_t vi64 VECTOR;
typedef float vf32 VECTOR;
typedef double vf64 VECTOR;

INLINE vec vec_select(vec mask, vec yes, vec no) {
    return (vec)(((vu32)mask & (vu32)yes) | (~(vu32)mask & (vu32)no));
}

#include ISA_HEADER

/* `bytes` may be anything: past a whole vector it means one, and below zero none. */
INLINE vec vec_load(const char *from, int64_t bytes) {
    if (bytes < VEC_BYTES)
        return bytes > 0 ? vec_load_part(from, (size_t)bytes) : (vec){0};
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void vec_put(char *to, vec value, bool stream) {
    if (stream)
        vec_stream(to, value);
    else
        memcpy(to, &value, sizeof value);
}

INLINE vec vec_splat(const char *element, int size) {
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)size);
    switch (size) {
    case 1: return (vec){0} + (uint8_t)bits;
    case 2: return (vec)((vu16){0} + (uint16_t)bits);
    case 4: return (vec)((vu32){0} + (uint32_t)bits);
    default: return (vec)((vu64){0} + bits);
    }
}

/* Asks for the line that a stream will reach a little later. The hardware does so too, but not as
 * far ahead and not across pages. */
INLINE void vec_prefetch(const char *now) {
#ifndef PF
#define PF 2048
#endif
#ifndef PH
#define PH 2
#endif
    enum { AHEAD = PF };
    __builtin_prefetch((const void *)((uintptr_t)now + AHEAD), 0, PH);
}

INLINE vf32 vec_widen(opdock_type half, vec value, bool upper) {
    if (half == OPDOCK_F16)
        return vec_widen_f16(value, upper);
    return (vf32)(vec_widen_u16(value, upper) << 16);
}

/* To nearest even, in the upper 16 bits. A NaN must be quiet, so that it stays one when cut. */
INLINE vu32 vec_round_bf16(vf32 value) {
    vu32 bits = (vu32)value;
    vu32 nan = (vu32)((vi32)(bits & 0x7fffffff) > 0x7f800000);
    return bits + (~nan & (0x7fff + (bits >> 16 & 1)));
}

INLINE vec vec_narrow(opdock_type half, vf32 lower, vf32 upper) {
    if (half == OPDOCK_F16)
        return vec_narrow_f16(lower, upper);
    return vec_high_halves(vec_round_bf16(lower), vec_round_bf16(upper));
}

#endif
