/* For many.c: products in vector registers, by `multiply_add` with each word of the left side. */

/* A product keeps PRODUCT_ROWS times a panel's vectors in registers. */
enum { PRODUCT_ROWS = 4, MOST_VECTORS = VEC_BYTES == 64 ? 4 : VEC_BYTES == 32 ? 3 : 2 };
enum { PANELS = 2, TILE_KEYS = 64 };

INLINE void start_products(void) {}
INLINE void end_products(void) {}

/* to = a b, plus `kept` times what it held unless that is NULL. Rows past the last repeat it. */
INLINE void multiply(real *to, struct matrix a, const real *b, const vreal *kept, int vectors) {
    const int64_t width = (int64_t)vectors * LANES;
    for (int64_t row = 0; row < a.rows; row += PRODUCT_ROWS) {
        const char *at[PRODUCT_ROWS];
        vreal sums[PRODUCT_ROWS][MOST_VECTORS];
        EACH (i, PRODUCT_ROWS) {
            at[i] = a.at + least_of(row + i, a.rows - 1) * a.row_step;
            EACH (j, vectors)
                sums[i][j] = splat(0);
        }
        for (int64_t d = 0; d < a.depth; d++) {
            vreal words[MOST_VECTORS];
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
                      kept ? vec_fma(load(line + j * LANES), kept[j], sums[i][j]) : sums[i][j]);
        }
    }
}
