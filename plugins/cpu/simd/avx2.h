/* AVX2 with FMA and F16C: see vec.h. */
#include <immintrin.h>

/* This include comes second because it uses the intrinsics. */
#include "unmasked.h"

INLINE vec vec_load_half(const char *from) {
    return (vec)_mm256_castsi128_si256(_mm_loadu_si128((const void *)from));
}

INLINE vec vec_load_lane(const char *from) {
    return vec_load_half(from);
}

INLINE void vec_store_lane(char *to, vec value, int lane) {
    _mm_storeu_si128((void *)to, lane ? _mm256_extracti128_si256((__m256i)value, 1)
                                      : _mm256_castsi256_si128((__m256i)value));
}

INLINE vec vec_interleave(int size, bool upper, vec a, vec b) {
#define UNPACK(bits)                                                                               \
    (vec)(upper ? _mm256_unpackhi_epi##bits((__m256i)a, (__m256i)b)                                \
                : _mm256_unpacklo_epi##bits((__m256i)a, (__m256i)b))
    switch (size) {
    case 1: return UNPACK(8);
    case 2: return UNPACK(16);
    case 4: return UNPACK(32);
    default: return UNPACK(64);
    }
}

INLINE void vec_stream(char *to, vec value) {
    _mm256_stream_si256((void *)to, (__m256i)value);
}

/* AVX2 packs within 128-bit lanes, so this restores the order of the elements. */
INLINE vec in_order(__m256i packed) {
    return (vec)_mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0));
}

INLINE vmask mask_join(int lane_bytes, vmask lower, vmask upper) {
    (void)lane_bytes;
    return in_order(_mm256_packs_epi16((__m256i)lower, (__m256i)upper));
}

INLINE vec vec_half_keys(vec halves) {
    return (vec)_mm256_sign_epi16((__m256i)((vu16)halves & 0x7fff), (__m256i)halves);
}

INLINE vf32 vec_widen_f16(vec value) {
    return (vf32)_mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)value));
}

INLINE vu32 vec_widen_u16(vec value) {
    return (vu32)_mm256_cvtepu16_epi32(_mm256_castsi256_si128((__m256i)value));
}

INLINE vec vec_load_quarter(const char *from) {
    return (vec)_mm256_castsi128_si256(_mm_loadl_epi64((const void *)from));
}

INLINE vi32 vec_widen_bytes(vec value, bool is_signed) {
    const __m128i low = _mm256_castsi256_si128((__m256i)value);
    return (vi32)(is_signed ? _mm256_cvtepi8_epi32(low) : _mm256_cvtepu8_epi32(low));
}

INLINE vi16 vec_widen_i8(vec value) {
    return (vi16)_mm256_cvtepi8_epi16(_mm256_castsi256_si128((__m256i)value));
}

INLINE vec vec_swap_words(vec value, int apart) {
    const __m256i words = (__m256i)value;
    return (vec)(apart == 1   ? _mm256_shuffle_epi32(words, _MM_SHUFFLE(2, 3, 0, 1))
                 : apart == 2 ? _mm256_shuffle_epi32(words, _MM_SHUFFLE(1, 0, 3, 2))
                              : _mm256_permute2x128_si256(words, words, 1));
}

INLINE vi32 vec_byte_of_words(vec value, int64_t byte) {
    const vu32 places = {0, 4, 8, 12, 0, 4, 8, 12};
    if (byte == 0 || byte == 3)
        return (vi32)(byte ? (vu32)value >> 24 : (vu32)value & 0xff);
    return (vi32)_mm256_shuffle_epi8((__m256i)value,
                                     (__m256i)(places + 0x80808000 + (uint32_t)byte));
}

INLINE vec vec_deal_lanes(bool odd, vec a, vec b) {
    return (vec)(odd ? _mm256_permute2x128_si256((__m256i)a, (__m256i)b, 0x31)
                     : _mm256_permute2x128_si256((__m256i)a, (__m256i)b, 0x20));
}

INLINE vec vec_narrow_f16(vf32 lower, vf32 upper) {
    return (vec)_mm256_setr_m128i(_mm256_cvtps_ph((__m256)lower, _MM_FROUND_TO_NEAREST_INT),
                                  _mm256_cvtps_ph((__m256)upper, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vec vec_high_halves(vu32 lower, vu32 upper) {
    return in_order(_mm256_packus_epi32((__m256i)(lower >> 16), (__m256i)(upper >> 16)));
}

INLINE vf32 vec_max_f32(vf32 a, vf32 b) {
    return (vf32)_mm256_max_ps((__m256)a, (__m256)b);
}

INLINE vf32 vec_min_f32(vf32 a, vf32 b) {
    return (vf32)_mm256_min_ps((__m256)a, (__m256)b);
}

INLINE vf32 vec_fma_f32(vf32 a, vf32 b, vf32 c) {
    return (vf32)_mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)c);
}

INLINE vf64 vec_fma_f64(vf64 a, vf64 b, vf64 c) {
    return (vf64)_mm256_fmadd_pd((__m256d)a, (__m256d)b, (__m256d)c);
}
