/* For bytes.h: products of bytes before VNNI. Neighbouring products are summed in 16 bits, which
 * two of 8 unsigned bits would overflow. So such weights come signed, and give x their signs. */
enum { TAKES_UNSIGNED = false, BYTE_TOKENS = VEC_BYTES == 64 ? 5 : 4 };

INLINE vi32 add_dot(vi32 sums, vec weights, vec x, bool is_signed) {
    if (is_signed) {
#ifdef __AVX512BW__
        const __mmask64 negative = _mm512_movepi8_mask((__m512i)weights);
        x = (vec)_mm512_mask_sub_epi8((__m512i)x, negative, (__m512i){0}, (__m512i)x);
        weights = (vec)_mm512_abs_epi8((__m512i)weights);
#else
        x = (vec)_mm256_sign_epi8((__m256i)x, (__m256i)weights);
        weights = (vec)_mm256_abs_epi8((__m256i)weights);
#endif
    }
    sums += widen_pairs(pair_products(weights, x));
    __asm__("" : "+v"(sums)); /* GCC would reorder the additions, and spill their terms */
    return sums;
}
