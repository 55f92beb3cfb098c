/* AVX2: see lanes.h. Shuffles work on 32-bit parts, so that one serves both word widths. */
#include "compress_tables.h"

#define HAS_SHUFFLES
typedef word lanes VECTOR;
enum { PARTS = WORD_BITS / 32 };

INLINE __m256i mask_of_first(int64_t count) {
    const vi32 parts = {0, 1, 2, 3, 4, 5, 6, 7};
    return (__m256i)(parts < (int32_t)(count < 0 ? 0 : count > 8 ? 8 : count) * PARTS);
}

INLINE lanes lanes_where_below(lanes a, lanes b, lanes then, lanes otherwise) {
    return (lanes)BY_WORD(_mm256_blendv_ps((__m256)otherwise, (__m256)then, (__m256)(a < b)),
                          _mm256_blendv_pd((__m256d)otherwise, (__m256d)then, (__m256d)(a < b)));
}

INLINE lanes lanes_min(lanes a, lanes b) {
    return BY_WORD((lanes)_mm256_min_epu32((__m256i)a, (__m256i)b), lanes_where_below(a, b, a, b));
}

INLINE lanes lanes_max(lanes a, lanes b) {
    return BY_WORD((lanes)_mm256_max_epu32((__m256i)a, (__m256i)b), lanes_where_below(a, b, b, a));
}

INLINE unsigned lanes_below(lanes a, lanes b) {
    return (unsigned)BY_WORD(_mm256_movemask_ps((__m256)(a < b)),
                             _mm256_movemask_pd((__m256d)(a < b)));
}

INLINE lanes lanes_widen(const char *from, int width, int64_t count) {
    if (width == sizeof(word))
        return (lanes)(count < 8 / PARTS
                           ? _mm256_maskload_epi32((const int *)from, mask_of_first(count))
                           : _mm256_loadu_si256((const void *)from));
    __m128i low = _mm_setzero_si128();
    memcpy(&low, from, (size_t)(count * width));
    if (width == 1)
        return (lanes)BY_WORD(_mm256_cvtepu8_epi32, _mm256_cvtepu8_epi64)(low);
    return (lanes)(width == 2 ? BY_WORD(_mm256_cvtepu16_epi32, _mm256_cvtepu16_epi64)(low)
                              : _mm256_cvtepu32_epi64(low));
}

INLINE lanes lanes_load_part(const word *from, int64_t count) {
    const __m256i mask = mask_of_first(count);
    return (lanes)(_mm256_maskload_epi32((const int *)from, mask) | ~mask);
}

/* A masked store is slow on some processors, so a whole vector uses a plain one. */
INLINE void lanes_store_part(word *to, lanes value, int64_t count) {
    if (count >= 8 / PARTS)
        _mm256_storeu_si256((void *)to, (__m256i)value);
    else if (count > 0)
        _mm256_maskstore_epi32((int *)to, mask_of_first(count), (__m256i)value);
}

/* The lanes outside the mask follow the others, in order. */
INLINE lanes lanes_compress(lanes value, unsigned mask) {
    const uint8_t *order = BY_WORD(compress_table_8, compress_table_4)[mask];
    return (lanes)_mm256_permutevar8x32_epi32(
        (__m256i)value, _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)order)));
}

INLINE void lanes_store_split(word *left, word *right, lanes value, unsigned mask) {
    const __m256i apart = (__m256i)lanes_compress(value, mask);
    _mm256_storeu_si256((void *)left, apart);
    _mm256_storeu_si256((void *)(right - 8 / PARTS), apart);
}

INLINE lanes lanes_swap(lanes value, unsigned by) {
    const vu32 numbers = {0, 1, 2, 3, 4, 5, 6, 7};
    const __m256i parts = (__m256i)value;
    switch (by * PARTS) {
    case 1: return (lanes)_mm256_shuffle_epi32(parts, _MM_SHUFFLE(2, 3, 0, 1));
    case 2: return (lanes)_mm256_shuffle_epi32(parts, _MM_SHUFFLE(1, 0, 3, 2));
    case 3: return (lanes)_mm256_shuffle_epi32(parts, _MM_SHUFFLE(0, 1, 2, 3));
    default: return (lanes)_mm256_permutevar8x32_epi32(parts, (__m256i)(numbers ^ by * PARTS));
    }
}

INLINE lanes lanes_blend(lanes a, lanes b, unsigned bit) {
    switch (bit * PARTS) {
    case 1: return (lanes)_mm256_blend_epi32((__m256i)a, (__m256i)b, 0xaa);
    case 2: return (lanes)_mm256_blend_epi32((__m256i)a, (__m256i)b, 0xcc);
    default: return (lanes)_mm256_blend_epi32((__m256i)a, (__m256i)b, 0xf0);
    }
}

INLINE lanes lanes_zip(lanes a, lanes b, bool upper) {
    const __m256i low =
        BY_WORD(_mm256_unpacklo_epi32, _mm256_unpacklo_epi64)((__m256i)a, (__m256i)b);
    const __m256i high =
        BY_WORD(_mm256_unpackhi_epi32, _mm256_unpackhi_epi64)((__m256i)a, (__m256i)b);
    return (lanes)(upper ? _mm256_permute2x128_si256(low, high, 0x31)
                         : _mm256_permute2x128_si256(low, high, 0x20));
}
