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

/* Adds the products of a few rows of `a`, which start at `at`. If its depth is a list of keys, `at`
 * holds offsets from those. */
INLINE void add_products(vreal (*sums)[MAX_VECTORS], const uintptr_t *at, struct matrix a,
                         const real *b, bool depth_is_listed, int vectors,
                         struct prefetcher *ahead) {
    const int rows = product_rows(vectors);
    /* A narrow panel needs many prefetches, which would stall the core if they came all at once. */
    const int64_t per_tick = rows == MOST_PRODUCT_ROWS ? 32 : a.depth;
    for (int64_t d = 0; d < a.depth;) {
        const int64_t end = least_of(d + per_tick, a.depth);
        prefetch_tick(ahead, rows * (end - d));
        for (; d < end; d++) {
            const uintptr_t column =
                depth_is_listed ? (uintptr_t)a.keys[d] : (uintptr_t)(d * a.step);
            vreal words[MAX_VECTORS];
            EACH (j, vectors)
                words[j] = load(b + (d * vectors + j) * LANES);
            EACH (i, rows)
                EACH (j, vectors)
                    sums[i][j] = multiply_add((const char *)(at[i] + column), words[j], sums[i][j]);
        }
    }
}

/* Computes to = a b + rescale * to, or just a b if `rescale` is NULL. Rows past a's last repeat
 * it. */
INLINE void multiply(real *to, struct matrix a, const real *b, const vreal *rescale, int vectors,
                     struct prefetcher *ahead) {
    const int64_t width = (int64_t)vectors * LANES;
    const int rows = product_rows(vectors);
    for (int64_t row = 0; row < a.rows; row += rows) {
        uintptr_t at[MOST_PRODUCT_ROWS];
        vreal sums[MOST_PRODUCT_ROWS][MAX_VECTORS];
        EACH (i, rows) {
            const int64_t own = least_of(row + i, a.rows - 1);
            at[i] = a.keys && a.step ? (uintptr_t)a.keys[own]
                                     : (uintptr_t)a.at + (uintptr_t)(own * a.row_step);
            EACH (j, vectors)
                sums[i][j] = splat(0);
        }
        if (PER_WORD == 1 && a.keys && !a.step)
            add_products(sums, at, a, b, true, vectors, ahead);
        else
            add_products(sums, at, a, b, false, vectors, ahead);
        EACH (i, rows) {
            real *line = to + (row + i) * width;
            EACH (j, vectors)
                store(line + j * LANES,
                      rescale ? vec_fma(load(line + j * LANES), rescale[j], sums[i][j])
                              : sums[i][j]);
        }
    }
}
