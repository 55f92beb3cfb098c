/* SIMD vectors of the instruction set that this file is being compiled for.
 *
 * Kernels compute with the compiler's vector types. The instruction set's own header supplies what
 * those cannot express:
 *
 *   vec_load_part, vec_store_part   access the first `bytes`; a load fills the rest with zeros
 *   vec_load_half, vec_load_quarter load the lower half or quarter of a vector
 *   vec_load_lane, vec_store_lane   load the lowest 128-bit lane, and store any such lane
 *   vec_interleave                  unpacks two vectors' lower or upper elements, per 128-bit lane
 *   vec_stream                      an aligned non-temporal store, which bypasses the caches
 *   vmask, vec_compare              one bool for each lane, and <, <= or == to compute them
 *   mask_select                     blends two vectors by a mask
 *   mask_join                       packs two masks into one of half-width lanes
 *   mask_where_below                ANDs a mask of i16 lanes with a < b
 *   mask_bools                      turns a mask of byte lanes into zeros and ones
 *   vec_widen_f16, vec_widen_u16    widen a vector's lower half to 32-bit lanes
 *   vec_widen_bytes, vec_widen_i8   widen a vector's lowest quarter to 32-bit and 16-bit lanes
 *   vec_swap_words                  exchanges 32-bit lanes that are 1, 2, 4 or 8 apart
 *   vec_byte_of_words               takes the same byte of each 32-bit lane
 *   vec_deal_lanes                  the even or the odd 128-bit lanes of two vectors
 *   vec_narrow_f16, vec_high_halves narrow two vectors of 32-bit lanes to one of 16-bit lanes
 *   vec_narrow_bf16_alternate       rounds two vectors of f32 to the even and odd lanes of one
 *   vec_half_keys                   turns 16-bit sign and magnitude into two's complement
 *   vec_max_f32, vec_min_f32        a > b ? a : b, and a < b ? a : b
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

/* Rounds to the nearest even bf16, in the upper 16 bits. A NaN's lower 16 bits must be clear. */
INLINE vu32 vec_round_bf16(vf32 value) {
    return (vu32)value + 0x7fff + ((vu32)value >> 16 & 1);
}

#include ISA_HEADER

/* Loads the first `bytes` of a vector and zeros the rest. `bytes` is clamped to [0, VEC_BYTES]. */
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

INLINE void vec_store(char *to, vec value, bool stream) {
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

/* Prefetches into L2 the cache line `ahead` bytes past `now`. */
INLINE void vec_prefetch(const char *now, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)now + (uintptr_t)ahead), 0, 2);
}

INLINE void prefetch_to_l1(const void *now, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)now + (uintptr_t)ahead), 0, 3);
}

/* Loads f16 or bf16 elements, and widens them to a vector of f32. */
INLINE vf32 vec_load_widened(opdock_type half, const char *from, int64_t bytes) {
    vec value = bytes < VEC_BYTES / 2 ? vec_load(from, bytes) : vec_load_half(from);
    return half == OPDOCK_F16 ? vec_widen_f16(value) : (vf32)(vec_widen_u16(value) << 16);
}

INLINE vu32 vec_round_any_bf16(vf32 value) {
    enum { QUIET = 1 << 22 };
    const vu32 nan = (vu32)((vi32)((vu32)value & INT32_MAX) > 0x7f800000);
    return (nan & ((vu32)value | QUIET)) | (~nan & vec_round_bf16(value));
}

/* Rounds two vectors of f32 to one vector of f16 or bf16. */
INLINE vec vec_narrow(opdock_type half, vf32 lower, vf32 upper) {
    return half == OPDOCK_F16
               ? vec_narrow_f16(lower, upper)
               : vec_high_halves(vec_round_any_bf16(lower), vec_round_any_bf16(upper));
}

#endif
