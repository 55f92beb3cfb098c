/* For prefill.c: a matrix product in vector registers. `multiply_add` broadcasts each word of the
 * left matrix. */

enum { MAX_VECTORS = VEC_BYTES == 64 ? 4 : VEC_BYTES == 32 ? 3 : 2, MOST_PRODUCT_ROWS = 8 };
enum { PANELS = 2, TILE_KEYS = 64 };
#define PERMITTED NULL

INLINE void start_products(void) {}
INLINE void end_products(void) {}

/* A product keeps so many rows times a panel's vectors of sums in registers. That must be at least
 * 8, or each multiply-add would wait for the one before. */
INLINE int product_rows(int vectors) {
    return 2 * vectors <= MAX_VECTORS ? MOST_PRODUCT_ROWS : MOST_PRODUCT_ROWS / 2;
}

/* Computes to = a b + rescale * to, or just a b if `rescale` is NULL. Rows past a's last repeat
 * it. */
INLINE void multiply(real *to, struct matrix a, const real *b, const vreal *rescale, int vectors,
                     struct prefetcher *ahead) {
    const int64_t width = (int64_t)vectors * LANES;
    const int rows = product_rows(vectors);
    for (int64_t row = 0; row < a.rows; row += rows) {
        const char *at[MOST_PRODUCT_ROWS];
        vreal sums[MOST_PRODUCT_ROWS][MAX_VECTORS];
        prefetch_tick(ahead, rows);
        EACH (i, rows) {
            at[i] = a.at + least_of(row + i, a.rows - 1) * a.row_step;
            EACH (j, vectors)
                sums[i][j] = splat(0);
        }
        for (int64_t d = 0; d < a.depth; d++) {
            vreal words[MAX_VECTORS];
            EACH (j, vectors)
                words[j] = load(b + d * width + j * LANES);
            EACH (i, rows)
                EACH (j, vectors)
                    sums[i][j] = multiply_add(at[i] + d * a.step, words[j], sums[i][j]);
        }
        EACH (i, rows) {
            real *line = to + (row + i) * width;
            EACH (j, vectors)
                store(line + j * LANES,
                      rescale ? vec_fma(load(line + j * LANES), rescale[j], sums[i][j])
                              : sums[i][j]);
        }
    }
}
