/* For prefill.c: a word is two bf16, whose products one instruction sums.
 *
 * That instruction treats subnormals as zero, which loses less than 2^-126 times the other factor.
 * The kernel declines a block where that could show: if q has a subnormal, if q or the scale is
 * huge, or if all results are tiny. */

enum { PER_WORD = 2 };
static const float huge = 0x1p40F, tiny = 0x1p-80F;

INLINE vreal multiply_pairs(vu32 a, vreal b, vreal sum) {
    return (vreal)_mm512_dpbf16_ps((__m512)sum, (__m512bh)b, (__m512bh)a);
}

static void gather_pairs(real *to, const char *from, int64_t step, int64_t count) {
    to[count / 2] = 0;
    copy_elements(to, 2, from, step, count, 2);
}

static bool read_query(real *to, const struct block *block, int32_t row) {
    const int64_t depth = block->plan->depth;
    vmask unsupported = 0;
    gather_pairs(to, block->q[row], block->plan->q.column, depth);
    for (int64_t i = 0; i < depth; i += LANES) {
        const vu32 size = (vu32)load_as_reals(OPDOCK_BF16, (char *)to + 2 * i, depth - i) << 1 >> 1;
        unsupported |=
            vec_compare(OPDOCK_U32, OPDOCK_LT, (vec)(size - 1), (vec)((vu32)splat(FLT_MIN) - 1));
        unsupported |= vec_compare(OPDOCK_F32, OPDOCK_LT, (vec)splat(huge), (vec)size);
    }
    return !unsupported && fabs(block->plan->scale) < huge;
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

INLINE bool is_accurate(real largest_sum) {
    return largest_sum > tiny;
}
