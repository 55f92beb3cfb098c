/* Vectors of the instruction set that this file is being compiled for.
 *
 * Kernels compute with the compiler's vector types. The instruction set's own header supplies what
 * those cannot say:
 *
 *   vec_load_part, vec_store_part   the first so many bytes; a load fills the rest with zeros
 *   vec_load_half                   the lower half of a vector
 *   vec_load_lane, vec_store_lane   16 bytes: into the lowest such part, and from any
 *   vec_interleave                  in each such part, the lower or upper elements of two in turn
 *   vec_stream                      an aligned store that passes the caches
 *   vmask, vec_relate               one truth value for each lane, and <, <= or == to get one
 *   mask_select, mask_join          a choice by lane; two masks as one of half-width lanes
 *   mask_where_below                a mask of i16 lanes, kept where a < b
 *   mask_bools                      a mask of byte lanes, as zeros and ones
 *   vec_widen_f16, vec_widen_u16    a vector's lower half, in 32-bit lanes
 *   vec_narrow_f16, vec_high_halves two vectors of 32-bit lanes, as one of 16-bit lanes
 *   vec_narrow_bf16_alternate       two vectors of f32, as the even and the odd lanes of one
 *   vec_half_keys                   16-bit signs and magnitudes as two's complement
 *   vec_max_f32                     a where it is greater, and else b
 *   vec_fma_f32, vec_fma_f64        a * b + c, fused where the instruction set can */
#ifndef OPDOCK_CPU_VEC_H
#define OPDOCK_CPU_VEC_H

#include "fence.h"

#include <opdock/sdk/pointwise.h>

#include <string.h>

/* With a sanitizer's checks in every copy, forced inlining would take many minutes to compile. */
#if defined(OPDOCK_SANITIZED) || !defined(__OPTIMIZE__)
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif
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

/* To nearest even, in the upper 16 bits. A NaN must have none of its lower 16 set. */
INLINE vu32 vec_round_bf16(vf32 value) {
    return (vu32)value + 0x7fff + ((vu32)value >> 16 & 1);
}

#include ISA_HEADER

/* `bytes` may be anything: past a whole vector it means one, and below zero none. */
INLINE vec vec_load(const char *from, int64_t bytes) {
    if (bytes < VEC_BYTES)
        return bytes > 0 ? vec_load_part(from, (size_t)bytes) : (vec){0};
    vec value;
    memcpy(&value, from, sizeof value);
#ifdef __x86_64__
    __asm__("" : "+v"(value)); /* GCC would load it again for each use */
#endif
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

/* Asks L2 for a line that a stream will reach later. */
INLINE void vec_prefetch(const char *now, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)now + (uintptr_t)ahead), 0, 2);
}

/* A vector of f32 from half as many bytes of f16 or bf16. */
INLINE vf32 vec_load_widened(opdock_type half, const char *from, int64_t bytes) {
    vec value = bytes < VEC_BYTES / 2 ? vec_load(from, bytes) : vec_load_half(from);
    return half == OPDOCK_F16 ? vec_widen_f16(value) : (vf32)(vec_widen_u16(value) << 16);
}

INLINE vu32 vec_round_any_bf16(vf32 value) {
    enum { QUIET = 1 << 22 };
    const vu32 nan = (vu32)((vi32)((vu32)value & INT32_MAX) > 0x7f800000);
    return (nan & ((vu32)value | QUIET)) | (~nan & vec_round_bf16(value));
}

/* Two vectors of f32 as one of f16 or bf16. */
INLINE vec vec_narrow(opdock_type half, vf32 lower, vf32 upper) {
    return half == OPDOCK_F16
               ? vec_narrow_f16(lower, upper)
               : vec_high_halves(vec_round_any_bf16(lower), vec_round_any_bf16(upper));
}

#endif
