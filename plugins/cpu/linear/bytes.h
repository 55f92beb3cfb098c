/* What the products of integer weights and an x that is rounded to bytes share. They are compiled
 * for each instruction set, with and without VNNI.
 *
 * A lane sums four products at once, in 32 bits and exactly. At the end of each chunk those sums
 * are scaled and added to the sums in f32. The weights are unsigned, so each sum starts at the
 * value that takes their bias off. */
#include "panel.h"

/* Multiplies unsigned bytes by signed ones, and sums each two neighbours in 16 bits. */
INLINE vu16 pair_products(vec left, vec right) {
#ifdef __AVX512BW__
    return (vu16)_mm512_maddubs_epi16((__m512i)left, (__m512i)right);
#else
    return (vu16)_mm256_maddubs_epi16((__m256i)left, (__m256i)right);
#endif
}

/* Sums each two signed neighbours in 32 bits. */
INLINE vi32 widen_pairs(vu16 pairs) {
#ifdef __AVX512BW__
    return (vi32)_mm512_madd_epi16((__m512i)pairs, _mm512_set1_epi16(1));
#else
    return (vi32)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1));
#endif
}

#include DOT_HEADER

#define FOR_DOT(name) JOIN_EXPANDED(FOR_ISA(name), DOT)

sums_kernel FOR_DOT(stream_bytes);
multiply_kernel FOR_DOT(multiply_bytes);

INLINE vi32 start_of(const struct x_bytes *x, int64_t chunk) {
    vi32 start = (vi32)splat_word(&x->chunks[chunk].start);
    __asm__("" : "+v"(start)); /* GCC would broadcast it again for each use */
    return start;
}
