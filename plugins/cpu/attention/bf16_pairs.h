/* For prefill.c: a word is two bf16, whose products one instruction sums.
 *
 * That instruction treats subnormals as zero, which loses less than 2^-126 times the other factor.
 * The kernel declines a block where that could show: if q has a subnormal, if q or the scale is
 * huge, or if all results are tiny. */

enum { PER_WORD = 2, OPERAND_BYTES = 2 };
#define OPERAND_TYPE OPDOCK_BF16
static const float huge = 0x1p40F, tiny = 0x1p-80F;

INLINE vreal multiply_pairs(vu32 a, vreal b, vreal sum) {
    return (vreal)_mm512_dpbf16_ps((__m512)sum, (__m512bh)b, (__m512bh)a);
}

/* Loads up to two vectors' worth of contiguous elements as bf16, padded with zeros. */
INLINE vec load_as_pairs(opdock_type type, const char *from, int64_t count) {
    if (type == OPDOCK_BF16)
        return vec_load(from, 2 * count);
    const vf32 upper =
        load_floats(type, from + (int64_t)LANES * opdock_type_size(type), count - LANES);
    return (vec)_mm512_cvtne2ps_pbh((__m512)upper, (__m512)load_floats(type, from, count));
}

INLINE void read_pairs(char *to, int64_t pitch, struct lines lines, opdock_type type) {
    enum { HALVES = 2 * LANES };
    const int size = opdock_type_size(type);
    const int64_t whole = is_contiguous(lines) ? lines.length / HALVES * HALVES : 0;
    for (int64_t line = 0; line < lines.count; line++, to += pitch * REAL_BYTES) {
        const char *from = lines.at[line];
        for (int64_t i = 0; i < whole; i += HALVES)
            vec_store(to + 2 * i, load_as_pairs(type, from + i * size, HALVES), false);
        for (int64_t i = whole; i < lines.length; i += HALVES) {
            real gathered[HALVES];
            const int64_t count = least_of(lines.length - i, HALVES);
            const char *part = from + i * lines.step;
            if (lines.step != size)
                copy_elements(gathered, size, part, lines.step, count, size);
            vec_store(to + 2 * i,
                      load_as_pairs(type, lines.step == size ? part : (char *)gathered, count),
                      false);
        }
    }
}

__attribute__((noinline)) static void read_words(char *to, int64_t pitch,
                                                 const struct lines *lines){
#define READ(type) read_pairs(to, pitch, *lines, type)
    WITH_TYPE(lines->type, READ)
#undef READ
}

/* Compares the sizes of bf16 as integers. Less one, a zero is the largest. */
INLINE bool takes_queries(const vreal *square) {
    const __m512i least_normal = _mm512_set1_epi16(0x0080);
    __m512i least = _mm512_set1_epi16(-1);
    __m512i most = _mm512_setzero_si512();
    EACH (i, LANES) {
        const vu16 size = (vu16)square[i] & 0x7fff;
        least = _mm512_min_epu16(least, (__m512i)(size - 1));
        most = _mm512_max_epu16(most, (__m512i)size);
    }
    return !(
        _mm512_cmplt_epu16_mask(least, (__m512i)((vu16)least_normal - 1)) |
        _mm512_cmpgt_epu16_mask(most, _mm512_set1_epi16((short)(((vu32)splat(huge))[0] >> 16))));
}

INLINE bool takes_scale(double scale) {
    return fabs(scale) < huge;
}

/* The total adds up the rounded weights, so that the normalised weights sum to 1. */
INLINE vreal softmax_word(const vreal *exponents, vreal *total) {
    const vu16 interleaved = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                              8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    const __m512bh apart = _mm512_cvtne2ps_pbh((__m512)power_of_two(exponents[1], true),
                                               (__m512)power_of_two(exponents[0], true));
    const vreal weights = (vreal)_mm512_permutexvar_epi16((__m512i)interleaved, (__m512i)apart);
    *total = multiply_pairs((vu32){0} + 0x3f803f80 /* two ones */, weights, *total);
    return weights;
}

INLINE bool is_accurate(const opdock_attention_plan *plan, real largest_result) {
    return largest_result >= tiny * fabs(plan->v_scale);
}
