/* AVX-512 F, BW, DQ and VL: see vec.h. */
#include <immintrin.h>

typedef __mmask64 vmask;

INLINE vec vec_load_part(const char *from, size_t bytes) {
    return (vec)_mm512_maskz_loadu_epi8(_bzhi_u64(UINT64_MAX, (unsigned)bytes), from);
}

INLINE void vec_store_part(char *to, vec value, size_t bytes) {
    _mm512_mask_storeu_epi8(to, _bzhi_u64(UINT64_MAX, (unsigned)bytes), (__m512i)value);
}

INLINE void vec_stream(char *to, vec value) {
    _mm512_stream_si512((void *)to, (__m512i)value);
}

INLINE vec vec_load_half(const char *from) {
    return (vec)_mm512_castsi256_si512(_mm256_loadu_si256((const void *)from));
}

INLINE vec vec_load_lane(const char *from) {
    return (vec)_mm512_castsi128_si512(_mm_loadu_si128((const void *)from));
}

INLINE void vec_store_lane(char *to, vec value, int lane) {
    _mm_storeu_si128((void *)to, lane == 3   ? _mm512_extracti32x4_epi32((__m512i)value, 3)
                                 : lane == 2 ? _mm512_extracti32x4_epi32((__m512i)value, 2)
                                 : lane == 1 ? _mm512_extracti32x4_epi32((__m512i)value, 1)
                                             : _mm512_castsi512_si128((__m512i)value));
}

INLINE vec vec_interleave(int size, bool upper, vec a, vec b) {
#define UNPACK(bits)                                                                               \
    (vec)(upper ? _mm512_unpackhi_epi##bits((__m512i)a, (__m512i)b)                                \
                : _mm512_unpacklo_epi##bits((__m512i)a, (__m512i)b))
    switch (size) {
    case 1: return UNPACK(8);
    case 2: return UNPACK(16);
    case 4: return UNPACK(32);
    default: return UNPACK(64);
    }
}

#define COMPARE(suffix, type, lt, le, eq)                                                          \
    (relation == OPDOCK_LT   ? _mm512_cmp_##suffix##_mask((type)a, (type)b, lt)                    \
     : relation == OPDOCK_LE ? _mm512_cmp_##suffix##_mask((type)a, (type)b, le)                    \
                             : _mm512_cmp_##suffix##_mask((type)a, (type)b, eq))
#define COMPARE_INTEGERS(suffix)                                                                   \
    COMPARE(suffix, __m512i, _MM_CMPINT_LT, _MM_CMPINT_LE, _MM_CMPINT_EQ)

INLINE vmask vec_compare(opdock_type lane, opdock_pointwise_op relation, vec a, vec b) {
    switch (lane) {
    case OPDOCK_I8: return COMPARE_INTEGERS(epi8);
    case OPDOCK_I16: return COMPARE_INTEGERS(epi16);
    case OPDOCK_I32: return COMPARE_INTEGERS(epi32);
    case OPDOCK_I64: return COMPARE_INTEGERS(epi64);
    case OPDOCK_U8: return COMPARE_INTEGERS(epu8);
    case OPDOCK_U16: return COMPARE_INTEGERS(epu16);
    case OPDOCK_U32: return COMPARE_INTEGERS(epu32);
    case OPDOCK_U64: return COMPARE_INTEGERS(epu64);
    case OPDOCK_F32: return COMPARE(ps, __m512, _CMP_LT_OQ, _CMP_LE_OQ, _CMP_EQ_OQ);
    default: return COMPARE(pd, __m512d, _CMP_LT_OQ, _CMP_LE_OQ, _CMP_EQ_OQ);
    }
}

INLINE vec mask_select(int lane_bytes, vmask mask, vec yes, vec no) {
    switch (lane_bytes) {
    case 2: return (vec)_mm512_mask_mov_epi16((__m512i)no, (__mmask32)mask, (__m512i)yes);
    case 4: return (vec)_mm512_mask_mov_epi32((__m512i)no, (__mmask16)mask, (__m512i)yes);
    default: return (vec)_mm512_mask_mov_epi64((__m512i)no, (__mmask8)mask, (__m512i)yes);
    }
}

INLINE vmask mask_join(int lane_bytes, vmask lower, vmask upper) {
    switch (lane_bytes) {
    case 2: return _mm512_kunpackd(upper, lower);
    case 4: return _mm512_kunpackw((__mmask32)upper, (__mmask32)lower);
    default: return _mm512_kunpackb((__mmask16)upper, (__mmask16)lower);
    }
}

INLINE vmask mask_where_below(vmask mask, vec a, vec b) {
    return _mm512_mask_cmplt_epi16_mask((__mmask32)mask, (__m512i)a, (__m512i)b);
}

INLINE vec mask_bools(vmask mask) {
    return (vec)_mm512_maskz_mov_epi8(mask, _mm512_set1_epi8(1));
}

/* Read as an i16, a negative half has the absolute value 0x8000 - magnitude. */
INLINE vec vec_half_keys(vec halves) {
    enum { A_XOR_B_AND_C = 0x78 };
    return (vec)_mm512_ternarylogic_epi32(_mm512_abs_epi16((__m512i)halves), (__m512i)halves,
                                          _mm512_set1_epi16(INT16_MIN), A_XOR_B_AND_C);
}

INLINE vf32 vec_widen_f16(vec value) {
    return (vf32)_mm512_cvtph_ps(_mm512_castsi512_si256((__m512i)value));
}

INLINE vu32 vec_widen_u16(vec value) {
    return (vu32)_mm512_cvtepu16_epi32(_mm512_castsi512_si256((__m512i)value));
}

INLINE vec vec_load_quarter(const char *from) {
    return vec_load_lane(from);
}

INLINE vi32 vec_widen_bytes(vec value, bool is_signed) {
    const __m128i low = _mm512_castsi512_si128((__m512i)value);
    return (vi32)(is_signed ? _mm512_cvtepi8_epi32(low) : _mm512_cvtepu8_epi32(low));
}

INLINE vi16 vec_widen_i8(vec value) {
    return (vi16)_mm512_cvtepi8_epi16(_mm512_castsi512_si256((__m512i)value));
}

INLINE vec vec_swap_words(vec value, int apart) {
    const __m512i words = (__m512i)value;
    return (vec)(apart == 1   ? _mm512_shuffle_epi32(words, _MM_PERM_CDAB)
                 : apart == 2 ? _mm512_shuffle_epi32(words, _MM_PERM_BADC)
                 : apart == 4 ? _mm512_shuffle_i32x4(words, words, _MM_PERM_CDAB)
                              : _mm512_shuffle_i32x4(words, words, _MM_PERM_BADC));
}

INLINE vi32 vec_byte_of_words(vec value, int64_t byte) {
    const vu32 places = {0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12};
    if (byte == 0 || byte == 3)
        return (vi32)(byte ? (vu32)value >> 24 : (vu32)value & 0xff);
    return (vi32)_mm512_shuffle_epi8((__m512i)value,
                                     (__m512i)(places + 0x80808000 + (uint32_t)byte));
}

INLINE vec vec_deal_lanes(bool odd, vec a, vec b) {
    return (vec)(odd ? _mm512_shuffle_i32x4((__m512i)a, (__m512i)b, _MM_SHUFFLE(3, 1, 3, 1))
                     : _mm512_shuffle_i32x4((__m512i)a, (__m512i)b, _MM_SHUFFLE(2, 0, 2, 0)));
}

INLINE vec vec_narrow_f16(vf32 lower, vf32 upper) {
    __m256i low = _mm512_maskz_cvtps_ph(0xffff, (__m512)lower, _MM_FROUND_TO_NEAREST_INT);
    __m256i high = _mm512_maskz_cvtps_ph(0xffff, (__m512)upper, _MM_FROUND_TO_NEAREST_INT);
    return (vec)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

INLINE vec vec_high_halves(vu32 lower, vu32 upper) {
    const vu16 odd = {1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                      33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
    return (vec)_mm512_permutex2var_epi16((__m512i)lower, (__m512i)odd, (__m512i)upper);
}

/* Gathers the upper and the lower 16 bits of both vectors first, so that one rounding serves
 * both. */
INLINE vec vec_narrow_bf16_alternate(vf32 even, vf32 odd) {
    enum { A_OR_B_AND_C = 0xf8 };
    const __mmask64 lower_bytes = 0x3333333333333333;
    const __m512i swap = _mm512_set4_epi32(0x0d0c0f0e, 0x09080b0a, 0x05040706, 0x01000302);
    const __m512i one = _mm512_set1_epi16(1);
    __m512i kept = _mm512_mask_shuffle_epi8((__m512i)odd, lower_bytes, (__m512i)even, swap);
    __m512i rest = _mm512_mask_shuffle_epi8((__m512i)even, ~lower_bytes, (__m512i)odd, swap);
    __mmask32 up = _mm512_cmpgt_epu16_mask(_mm512_ternarylogic_epi32(rest, kept, one, A_OR_B_AND_C),
                                           _mm512_set1_epi16(INT16_MIN));
    return (vec)_mm512_mask_add_epi16(kept, up, kept, one);
}

INLINE vf32 vec_max_f32(vf32 a, vf32 b) {
    return (vf32)_mm512_max_ps((__m512)a, (__m512)b);
}

INLINE vf32 vec_min_f32(vf32 a, vf32 b) {
    return (vf32)_mm512_min_ps((__m512)a, (__m512)b);
}

INLINE vf32 vec_fma_f32(vf32 a, vf32 b, vf32 c) {
    return (vf32)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)c);
}

INLINE vf64 vec_fma_f64(vf64 a, vf64 b, vf64 c) {
    return (vf64)_mm512_fmadd_pd((__m512d)a, (__m512d)b, (__m512d)c);
}
