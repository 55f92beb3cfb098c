/* AVX-512: see lanes.h. Shuffles work on 32-bit parts, so that one serves both word widths. */
#define HAS_SHUFFLES
#define OF_WORDS(name) BY_WORD(_mm512_##name##32, _mm512_##name##64)
typedef word lanes VECTOR;
typedef BY_WORD(__mmask16, __mmask8) lane_mask;
enum { PARTS = WORD_BITS / 32 };

INLINE lane_mask mask_of_first(int64_t count) {
    return (lane_mask)_bzhi_u32(0xffff, (unsigned)(count < 0 ? 0 : count > 16 ? 16 : count));
}

INLINE lanes lanes_min(lanes a, lanes b) {
    return (lanes)OF_WORDS(min_epu)((__m512i)a, (__m512i)b);
}

INLINE lanes lanes_max(lanes a, lanes b) {
    return (lanes)OF_WORDS(max_epu)((__m512i)a, (__m512i)b);
}

INLINE unsigned lanes_below(lanes a, lanes b) {
    return BY_WORD(_mm512_cmplt_epu32_mask, _mm512_cmplt_epu64_mask)((__m512i)a, (__m512i)b);
}

INLINE lanes lanes_where_below(lanes a, lanes b, lanes then, lanes otherwise) {
    return (lanes)OF_WORDS(mask_mov_epi)((__m512i)otherwise, (lane_mask)lanes_below(a, b),
                                         (__m512i)then);
}

INLINE lanes lanes_widen(const char *from, int width, int64_t count) {
    const __m512i bits = (__m512i)vec_load(from, count * width);
    if (width == sizeof(word))
        return (lanes)bits;
    if (width == sizeof(word) / 2)
        return (lanes)BY_WORD(_mm512_cvtepu16_epi32,
                              _mm512_cvtepu32_epi64)(_mm512_castsi512_si256(bits));
    const __m128i low = _mm512_castsi512_si128(bits);
    return (lanes)(width == 1 ? OF_WORDS(cvtepu8_epi)(low) : _mm512_cvtepu16_epi64(low));
}

INLINE lanes lanes_load_part(const word *from, int64_t count) {
    return (lanes)OF_WORDS(mask_loadu_epi)(_mm512_set1_epi32(-1), mask_of_first(count), from);
}

INLINE void lanes_store_part(word *to, lanes value, int64_t count) {
    OF_WORDS(mask_storeu_epi)(to, mask_of_first(count), (__m512i)value);
}

/* Uses the merging form, as the zeroing form has a false dependency on some processors. */
INLINE lanes lanes_compress(lanes value, unsigned mask) {
    return (lanes)OF_WORDS(mask_compress_epi)((__m512i)value, (lane_mask)mask, (__m512i)value);
}

/* Avoids the compressing store, which some processors run as microcode. */
INLINE void lanes_store_split(word *left, word *right, lanes value, unsigned mask) {
    const unsigned others = 16 / PARTS - (unsigned)__builtin_popcount(mask);
    _mm512_storeu_si512(left, (__m512i)lanes_compress(value, mask));
    OF_WORDS(mask_storeu_epi)
    (right - others, (lane_mask)_bzhi_u32(0xffff, others), (__m512i)lanes_compress(value, ~mask));
}

static const vu32 part_numbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINE lanes lanes_swap(lanes value, unsigned by) {
    const __m512i parts = (__m512i)value;
    switch (by * PARTS) {
    case 1: return (lanes)_mm512_shuffle_epi32(parts, _MM_PERM_CDAB);
    case 2: return (lanes)_mm512_shuffle_epi32(parts, _MM_PERM_BADC);
    case 3: return (lanes)_mm512_shuffle_epi32(parts, _MM_PERM_ABCD);
    default: return (lanes)_mm512_permutexvar_epi32((__m512i)(part_numbers ^ by * PARTS), parts);
    }
}

INLINE lanes lanes_blend(lanes a, lanes b, unsigned bit) {
    const unsigned mask = bit == 1 ? 0xaaaa : bit == 2 ? 0xcccc : bit == 4 ? 0xf0f0 : 0xff00;
    return (lanes)OF_WORDS(mask_mov_epi)((__m512i)a, (lane_mask)mask, (__m512i)b);
}

INLINE lanes lanes_zip(lanes a, lanes b, bool upper) {
    const vu32 lane = part_numbers / PARTS;
    const vu32 from = lane / 2 * PARTS + part_numbers % PARTS + lane % 2 * 16 + (upper ? 8U : 0U);
    return (lanes)_mm512_permutex2var_epi32((__m512i)a, (__m512i)from, (__m512i)b);
}
