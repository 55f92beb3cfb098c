/* For prefill.c: a matrix product in vector registers. `multiply_add` broadcasts each word of the
 * left matrix. */

/* A product keeps PRODUCT_ROWS times a panel's vectors of sums in registers. */
enum { PRODUCT_ROWS = 4, MAX_VECTORS = VEC_BYTES == 64 ? 4 : VEC_BYTES == 32 ? 3 : 2 };
enum { PANELS = 2, TILE_KEYS = 64 };

INLINE void start_products(void) {}
INLINE void end_products(void) {}

/* Computes to = a b + rescale * to, or just a b if `rescale` is NULL. Rows past a's last repeat
 * it. */
INLINE void multiply(real *to, struct matrix a, const real *b, const vreal *rescale, int vectors) {
    const int64_t width = (int64_t)vectors * LANES;
    for (int64_t row = 0; row < a.rows; row += PRODUCT_ROWS) {
        const char *at[PRODUCT_ROWS];
        vreal sums[PRODUCT_ROWS][MAX_VECTORS];
        EACH (i, PRODUCT_ROWS) {
            at[i] = a.at + least_of(row + i, a.rows - 1) * a.row_step;
            EACH (j, vectors)
                sums[i][j] = splat(0);
        }
        for (int64_t d = 0; d < a.depth; d++) {
            vreal words[MAX_VECTORS];
            EACH (j, vectors)
                words[j] = load(b + d * width + j * LANES);
            EACH (i, PRODUCT_ROWS)
                EACH (j, vectors)
                    sums[i][j] = multiply_add(at[i] + d * a.step, words[j], sums[i][j]);
        }
        EACH (i, PRODUCT_ROWS) {
            real *line = to + (row + i) * width;
            EACH (j, vectors)
                store(line + j * LANES,
                      rescale ? vec_fma(load(line + j * LANES), rescale[j], sums[i][j])
                              : sums[i][j]);
        }
    }
}
