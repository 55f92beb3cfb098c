/* For prefill.c: a matrix product with FMA, where a word is one f32 or f64. */

enum { PER_WORD = 1 };

INLINE vreal multiply_add(const char *word, vreal words, vreal sum) {
    return vec_fma(splat(*(const real *)word), words, sum);
}

#include "matmul_broadcast.h"

static bool read_query(real *to, const struct block *block, int32_t row) {
    read_reals(to, block->plan->type, block->q[row], block->plan->q.column, block->plan->depth);
    return true;
}

INLINE void widen_lines(real *stage, opdock_type type, struct matrix lines) {
    for (int64_t i = 0; i < lines.rows; i++, stage += round_up(lines.depth, LANES))
        read_reals(stage, type, lines.at + i * lines.row_step, lines.step, lines.depth);
}

/* Widens halves into `stage`, along the axis on which they are contiguous. */
static struct matrix as_words(real *stage, opdock_type type, struct matrix given) {
    if (REAL_BITS == 64 || type == REAL_TYPE)
        return given;
    const bool column_major = given.row_step == 2 && given.step != 2;
    const struct matrix lines = column_major ? (struct matrix){given.at, given.depth, given.rows,
                                                               given.step, given.row_step}
                                             : given;
    const int64_t pitch = round_up(lines.depth, LANES) * REAL_BYTES;
    if (type == OPDOCK_F16)
        widen_lines(stage, OPDOCK_F16, lines);
    else
        widen_lines(stage, OPDOCK_BF16, lines);
    return (struct matrix){(const char *)stage, given.rows, given.depth,
                           column_major ? REAL_BYTES : pitch, column_major ? pitch : REAL_BYTES};
}

/* Returns the weights of a word's keys, and adds them to the total. */
INLINE vreal softmax_word(const vreal *exponents, vreal *total) {
    const vreal weights = power_of_two(exponents[0], false);
    *total += weights;
    return weights;
}

INLINE bool is_accurate(real largest_sum) {
    (void)largest_sum;
    return true;
}
