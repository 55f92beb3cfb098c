/* For prefill.c: a matrix product of bf16 pairs with AMX.
 *
 * A tile register is a square of 16 x 16 words, and a panel's arrays are already laid out as AMX
 * needs the right operand and the result. The left operand must be whole squares, with contiguous
 * words and zeros past its depth. Registers 0 to 3 hold sums, 4 and 5 the left operand, and 6 and 7
 * the right. */
#include "bf16_pairs.h"
#include "isa.h"
#include "simd/amx.h"

#include TILES_HEADER

enum { SQUARE = LANES, MOST_PRODUCT_ROWS = SQUARE };
enum { FEATURES = OPDOCK_CPU_AVX512_BF16 | (TILE_FEATURES & OPDOCK_CPU_AMX_BF16) };
#define PERMITTED tiles_permitted
enum { MAX_VECTORS = 2, PANELS = 4, TILE_KEYS = 128, FEWEST_ROWS = 9 };

INLINE void start_products(void) {
    tile_configure(&square_tiles);
}

INLINE void end_products(void) {
    tile_release();
}

/* GCC does not know which memory the intrinsics read and write. */
INLINE void compiler_barrier(void) {
    __asm__ volatile("" ::: "memory");
}

#define EACH_SUM(DO)                                                                               \
    do {                                                                                           \
        DO(0, 4, 6, to);                                                                           \
        if (wide)                                                                                  \
            DO(1, 4, 7, to + SQUARE);                                                              \
        if (tall)                                                                                  \
            DO(2, 5, 6, to + SQUARE * width);                                                      \
        if (tall && wide)                                                                          \
            DO(3, 5, 7, to + SQUARE * width + SQUARE);                                             \
    } while (0)
#define ZERO_SUM(sum, left, right, at) tile_zero(sum)
#define LOAD_SUM(sum, left, right, at) tile_load(sum, at, pitch)
#define ADD_PRODUCT(sum, left, right, at) tile_add_pairs(sum, left, right)
#define STORE_SUM(sum, left, right, at) tile_store(sum, at, pitch)

/* Computes up to 2 x 2 squares of the result. */
INLINE void multiply_squares(real *to, struct matrix a, const real *b, int64_t width, bool adds,
                             bool wide) {
    const int64_t pitch = width * REAL_BYTES;
    const bool tall = a.rows > SQUARE;
    if (adds)
        EACH_SUM(LOAD_SUM);
    else
        EACH_SUM(ZERO_SUM);
    for (int64_t d = 0; d < a.depth; d += SQUARE) {
        tile_load(4, a.at + d * REAL_BYTES, a.row_step);
        tile_load(6, b + d * width, pitch);
        if (wide)
            tile_load(7, b + d * width + SQUARE, pitch);
        if (tall)
            tile_load(5, a.at + d * REAL_BYTES + SQUARE * a.row_step, a.row_step);
        EACH_SUM(ADD_PRODUCT);
    }
    EACH_SUM(STORE_SUM);
}

/* Computes to = a b + rescale * to, or just a b if `rescale` is NULL. It pads b with zeros. */
INLINE void multiply(real *to, struct matrix a, real *b, const vreal *rescale, int vectors,
                     struct prefetcher *ahead) {
    const int64_t width = (int64_t)vectors * LANES;
    for (int64_t at = a.depth * width; at < round_up(a.depth, SQUARE) * width; at += LANES)
        store(b + at, splat(0));
    EACH (j, vectors)
        if (rescale && _mm512_cmpneq_ps_mask((__m512)rescale[j], (__m512)splat(1)))
            for (real *line = to + j * LANES; line < to + a.rows * width; line += width)
                store(line, load(line) * rescale[j]);
    compiler_barrier();
    for (; a.rows > 0; a.rows -= (int64_t)2 * SQUARE) {
        prefetch_tick(ahead, least_of(a.rows, (int64_t)2 * SQUARE) * a.depth);
        EACH (j, (vectors + 1) / 2)
            multiply_squares(to + 2 * j * LANES, a, b + 2 * j * LANES, width, rescale,
                             2 * j + 1 < vectors);
        to += 2 * width * SQUARE;
        a.at += 2 * a.row_step * SQUARE;
    }
    compiler_barrier();
}

/* Stages one square's depth of a vector of rows, from a column-major matrix. Halves are interleaved
 * within each 16 bytes, so a square holds four of every eight rows. */
INLINE void stage_column_major(char *to, int64_t pitch, struct matrix from, bool upper) {
    vreal lines[SQUARE];
    EACH (i, SQUARE) {
        vec pair[2];
        EACH (j, 2) {
            const int64_t d = 2 * i + j;
            pair[j] = d < from.depth ? vec_load(from.at + d * from.step, 2 * from.rows) : (vec){0};
        }
        lines[i] = (vreal)vec_interleave(2, upper, pair[0], pair[1]);
    }
    transpose_square(lines);
    EACH (i, SQUARE)
        vec_store(to + (i / 4 * 8 + i % 4 + (upper ? 4 : 0)) * pitch, (vec)lines[i], false);
}

INLINE bool follows_keys(int which, int64_t features) {
    (void)which, (void)features;
    return false;
}

static struct matrix as_words(real *stage, struct matrix given) {
    enum { HALVES = 2 * SQUARE };
    const int64_t words = (given.depth + 1) / 2;
    const int64_t pitch = round_up(words, SQUARE) * REAL_BYTES;
    const bool whole = given.step == 2 && 2 * given.depth == pitch && given.rows % SQUARE == 0;
    /* A square that straddles cache lines loads three times as slowly. */
    if (whole && ((uintptr_t)given.at | (uintptr_t)given.row_step) % LINE_BYTES == 0)
        return (struct matrix){given.at, given.rows, words, given.row_step, .step = REAL_BYTES};
    const bool column_major = given.row_step == 2 && given.step != 2;
    for (int64_t row = 0; row < given.rows; row += column_major ? HALVES : 1) {
        for (int64_t d = 0; d < given.depth; d += HALVES) {
            char *to = (char *)stage + row * pitch + 2 * d;
            const struct matrix part = {given.at + row * given.row_step + d * given.step,
                                        given.rows - row, least_of(HALVES, given.depth - d),
                                        given.row_step, .step = given.step};
            if (column_major) {
                stage_column_major(to, pitch, part, false);
                stage_column_major(to, pitch, part, true);
            } else if (given.step == 2) {
                vec_store(to, vec_load(part.at, 2 * part.depth), false);
            } else {
                vec_store(to, (vec){0}, false);
                copy_elements(to, 2, part.at, part.step, part.depth, 2);
            }
        }
    }
    return (struct matrix){(char *)stage, given.rows, words, pitch, .step = REAL_BYTES};
}
