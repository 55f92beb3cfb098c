/* For prefill.c: a matrix product of bf16 pairs with AVX-512 BF16. */
#include "bf16_pairs.h"

enum { FEATURES = OPDOCK_CPU_AVX512_BF16, FEWEST_ROWS = 11 };

INLINE vreal multiply_add(const char *word, vreal words, vreal sum) {
    return multiply_pairs((vu32)vec_splat(word, 4), words, sum);
}

#include "matmul_broadcast.h"

/* Interleaves each two columns of a column-major matrix into one column of pairs. */
static void interleave(real *stage, int64_t pitch, struct matrix given) {
    const vu16 lower = {0, 32, 1, 33, 2,  34, 3,  35, 4,  36, 5,  37, 6,  38, 7,  39,
                        8, 40, 9, 41, 10, 42, 11, 43, 12, 44, 13, 45, 14, 46, 15, 47};
    for (int64_t d = 0; d < given.depth; d += 2, stage += pitch) {
        const char *columns[2];
        EACH (j, 2) {
            const int64_t own = least_of(d + j, given.depth - 1);
            columns[j] = given.keys ? given.keys[own] : given.at + own * given.step;
        }
        for (int64_t i = 0; i < given.rows; i += (int64_t)2 * LANES) {
            const int64_t bytes = 2 * (given.rows - i);
            const __m512i even = (__m512i)vec_load(columns[0] + 2 * i, bytes);
            const __m512i odd =
                (__m512i)(d + 1 < given.depth ? vec_load(columns[1] + 2 * i, bytes) : (vec){0});
            store(stage + i, (vreal)_mm512_permutex2var_epi16(even, (__m512i)lower, odd));
            store(stage + i + LANES,
                  (vreal)_mm512_permutex2var_epi16(even, (__m512i)(lower + LANES), odd));
        }
    }
}

INLINE bool follows_keys(int which, int64_t features) {
    return which == V || features % 2 == 0;
}

static struct matrix as_words(real *stage, struct matrix given) {
    const int64_t words = (given.depth + 1) / 2;
    if (given.step == 2 && given.depth % 2 == 0)
        return (struct matrix){given.at, given.rows, words, given.row_step, REAL_BYTES, given.keys};
    if (given.row_step == 2) {
        const int64_t pitch = round_up(given.rows, LANES);
        interleave(stage, pitch, given);
        return (struct matrix){(char *)stage, given.rows, words, REAL_BYTES,
                               .step = pitch * REAL_BYTES};
    }
    for (int64_t i = 0; i < given.rows; i++) {
        stage[i * words + given.depth / 2] = 0;
        copy_elements(stage + i * words, 2, given.at + i * given.row_step, given.step, given.depth,
                      2);
    }
    return (struct matrix){(char *)stage, given.rows, words, words * REAL_BYTES,
                           .step = REAL_BYTES};
}
