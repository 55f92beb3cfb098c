/* For prefill.c: a matrix product with FMA, where a word is one f32 or f64. */

enum { PER_WORD = 1, OPERAND_BYTES = REAL_BYTES, FEATURES = 0 };
enum { FEWEST_ROWS = LANES == 8 ? 21 : 25 };
#define OPERAND_TYPE REAL_TYPE

INLINE vreal multiply_add(const char *word, vreal words, vreal sum) {
    return vec_fma(splat(*(const real *)word), words, sum);
}

#include "matmul_broadcast.h"

/* Reads lines as words, `pitch` words apart, and pads each one's last vector with zeros. */
INLINE void read_words(char *to, int64_t pitch, const struct lines *lines) {
    read_lines((real *)to, pitch, lines);
}

/* Whether K or V may be given by the address of each key. */
INLINE bool follows_keys(int which, int64_t features) {
    (void)which, (void)features;
    return true;
}

/* Returns the matrix with its depth counted in words. It may be rearranged into `stage`. */
INLINE struct matrix as_words(const real *stage, struct matrix given) {
    (void)stage;
    return given;
}

/* Returns the weights of a word's keys, and adds them to the total. */
INLINE vreal softmax_word(const vreal *exponents, vreal *total) {
    const vreal weights = power_of_two(exponents[0], false);
    *total += weights;
    return weights;
}

/* This product is accurate for any queries, scale and results. */

INLINE bool takes_queries(const vreal *square) {
    (void)square;
    return true;
}

INLINE bool takes_scale(double scale) {
    (void)scale;
    return true;
}

INLINE bool is_accurate(const opdock_attention_plan *plan, real largest_result) {
    (void)plan, (void)largest_result;
    return true;
}
