/* Pairs of bf16. Only processors that have AVX-512 BF16 multiply them, so these functions are empty
 * elsewhere. Both flush subnormals. */
#ifndef OPDOCK_CPU_LINEAR_PAIRS_H
#define OPDOCK_CPU_LINEAR_PAIRS_H

#include "lanes.h"

enum { HAS_PAIRS = VEC_BYTES == 64 };

INLINE vec round_to_pairs(vf32 even, vf32 odd) {
#ifdef __AVX512BW__
    const vu16 order = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                        8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    __m512i halves;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(even), "v"(odd));
    return (vec)_mm512_permutexvar_epi16((__m512i)order, halves);
#else
    (void)even, (void)odd;
    __builtin_unreachable();
#endif
}

/* Adds the products of words, which are pairs or f32. With the intrinsic for pairs, GCC 12 copies
 * each sum between registers. */
INLINE vf32 add_words(enum operand operand, vf32 sums, vf32 weights, vf32 x) {
    if (operand != PAIRS)
        return vec_fma_f32(weights, x, sums);
#ifdef __AVX512BW__
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(x));
#endif
    return sums;
}

#endif
