/* For bytes.h: products of bytes before VNNI. Neighbouring products are summed in 16 bits, which
 * two of 8 unsigned bits would overflow. So such weights come signed, and give x their signs. */
enum { TAKES_UNSIGNED = false, BYTE_TOKENS = VEC_BYTES == 64 ? 5 : 4 };

INLINE vi32 add_dot(vi32 sums, vec weights, vec x, bool is_signed) {
#ifdef __AVX512BW__
    __m512i left = (__m512i)weights;
    __m512i right = (__m512i)x;
    if (is_signed) {
        right = _mm512_mask_sub_epi8(right, _mm512_movepi8_mask(left), (__m512i){0}, right);
        left = _mm512_abs_epi8(left);
    }
    sums += (vi32)_mm512_madd_epi16(_mm512_maddubs_epi16(left, right), _mm512_set1_epi16(1));
#else
    __m256i left = (__m256i)weights;
    __m256i right = (__m256i)x;
    if (is_signed) {
        right = _mm256_sign_epi8(right, left);
        left = _mm256_abs_epi8(left);
    }
    sums += (vi32)_mm256_madd_epi16(_mm256_maddubs_epi16(left, right), _mm256_set1_epi16(1));
#endif
    __asm__("" : "+v"(sums)); /* GCC would reorder the additions, and spill their terms */
    return sums;
}
