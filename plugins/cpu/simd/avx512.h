/* AVX-512 F, BW, DQ and VL: see vec.h. */
#include <immintrin.h>

INLINE vec vec_load_part(const char *from, size_t bytes) {
    return (vec)_mm512_maskz_loadu_epi8(_bzhi_u64(UINT64_MAX, (unsigned)bytes), from);
}

INLINE void vec_store_part(char *to, vec value, size_t bytes) {
    _mm512_mask_storeu_epi8(to, _bzhi_u64(UINT64_MAX, (unsigned)bytes), (__m512i)value);
}

INLINE void vec_stream(char *to, vec value) {
    _mm512_stream_si512((void *)to, (__m512i)value);
}

/* A pack works within 128-bit lanes. */
INLINE vec in_order(__m512i packed) {
    return (vec)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed);
}

INLINE vec vec_narrow_masks(vec lower, vec upper) {
    return in_order(_mm512_packs_epi16((__m512i)lower, (__m512i)upper));
}

INLINE __m256i half_of(vec value, bool upper) {
    return upper ? _mm512_extracti64x4_epi64((__m512i)value, 1)
                 : _mm512_castsi512_si256((__m512i)value);
}

INLINE vf32 vec_widen_f16(vec value, bool upper) {
    return (vf32)_mm512_cvtph_ps(half_of(value, upper));
}

INLINE vu32 vec_widen_u16(vec value, bool upper) {
    return (vu32)_mm512_cvtepu16_epi32(half_of(value, upper));
}

INLINE vec vec_narrow_f16(vf32 lower, vf32 upper) {
    __m256i low = _mm512_maskz_cvtps_ph(0xffff, (__m512)lower, _MM_FROUND_TO_NEAREST_INT);
    __m256i high = _mm512_maskz_cvtps_ph(0xffff, (__m512)upper, _MM_FROUND_TO_NEAREST_INT);
    return (vec)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

INLINE vec vec_high_halves(vu32 lower, vu32 upper) {
    return in_order(_mm512_packus_epi32((__m512i)(lower >> 16), (__m512i)(upper >> 16)));
}

INLINE vf32 vec_fma_f32(vf32 a, vf32 b, vf32 c) {
    return (vf32)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)c);
}

INLINE vf64 vec_fma_f64(vf64 a, vf64 b, vf64 c) {
    return (vf64)_mm512_fmadd_pd((__m512d)a, (__m512d)b, (__m512d)c);
}
