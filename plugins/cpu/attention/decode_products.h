/* For decode.c: products of a few rows with lines of K or V, which are widened in registers.
 *
 * If the lines lie along the axis that is summed over, a product is many dot products. Otherwise it
 * is a sum of scaled lines (axpy). Both take RUN lines at a time through all the rows, and prefetch
 * the lines that are some way further on in the list. */

enum { ROWS_PER_LOAD = VEC_BYTES == 64 ? 4 : 2 }; /* query rows that share each load of K or V */
enum { SPAN = 4, RUN = 16 };

/* The rows of `a` are finite up to whole vectors, and those of `to` have room for SPAN / 2 whole
 * vectors past their end. */
struct product {
    real *to;
    const real *a;
    int64_t to_pitch, a_pitch;
    struct lines b;
    /* The list of lines can be read up to a multiple of SIDE, and has so many more to prefetch. */
    int64_t ahead;
    bool dots;
    bool adds; /* to what `to` holds */
};

/* Stores the horizontal sum of each of SIDE vectors. */
INLINE void store_sums(real *to, vreal *sums, bool adds) {
    typedef real segment __attribute__((vector_size(LANE_BYTES)));
    EACH (round, __builtin_ctz(SIDE)) {
        const int count = SIDE >> round;
        EACH (i, count / 2) {
            const vec a = (vec)sums[i];
            const vec b = (vec)sums[i + count / 2];
            sums[i] = (vreal)vec_interleave(REAL_BYTES, false, a, b) +
                      (vreal)vec_interleave(REAL_BYTES, true, a, b);
        }
    }
    EACH (step, __builtin_ctz(SEGMENTS))
        sums[0] += swap_lanes(sums[0], __builtin_ctz(SIDE) + step);
    segment whole;
    segment before;
    vec_store_lane((char *)&whole, (vec)sums[0], 0);
    if (adds) {
        memcpy(&before, to, sizeof before);
        whole += before;
    }
    memcpy(to, &whole, sizeof whole);
}

INLINE void add_dots(vreal (*sums)[SIDE], const struct product *all, const char *const *lines,
                     int64_t at, int64_t count, bool prefetches, opdock_type type, int rows) {
    const int size = opdock_type_size(type);
    vreal own[ROWS_PER_LOAD];
    EACH (i, rows)
        own[i] = load(all->a + i * all->a_pitch + at);
    EACH (j, SIDE) {
        const vreal shared = load_as_reals(type, lines[j] + at * size, count);
        if (prefetches)
            vec_prefetch(lines[SIDE + j], at * size);
        EACH (i, rows)
            sums[i][j] = vec_fma(own[i], shared, sums[i][j]);
    }
}

INLINE void multiply_by_dots(const struct product all, opdock_type type, int rows) {
    const struct lines b = all.b;
    const int64_t loads =
        least_of(LINE_BYTES / LANES / opdock_type_size(type), 4); /* to a prefetch */
    for (int64_t first = 0; first < b.count; first += SIDE) {
        const char *lines[2 * SIDE]; /* to read, and to prefetch */
        vreal sums[ROWS_PER_LOAD][SIDE];
        EACH (j, SIDE) {
            lines[j] = b.at[first + j];
            lines[SIDE + j] = b.at[first + j + all.ahead];
            EACH (i, rows)
                sums[i][j] = splat(0);
        }
        int64_t at = 0;
        for (; at + loads * LANES <= b.length; at += loads * LANES)
            EACH (i, loads)
                add_dots(sums, &all, lines, at + i * LANES, LANES, !i, type, rows);
        for (; at < b.length; at += LANES)
            add_dots(sums, &all, lines, at, b.length - at, true, type, rows);
        EACH (i, rows)
            store_sums(all.to + i * all.to_pitch + first, sums[i], all.adds);
    }
}

/* Sums `count` elements of the lines from `first` on, in `vectors` vectors. */
INLINE void add_axpy(const struct product *all, int64_t first, int64_t count, opdock_type type,
                     int rows, int vectors) {
    const int64_t size = opdock_type_size(type);
    vreal sums[ROWS_PER_LOAD][SPAN];
    EACH (i, rows)
        EACH (j, vectors)
            sums[i][j] = splat(0);
    for (int64_t d = 0; d < all->b.count; d++) {
        const char *line = all->b.at[d] + first * size;
        const char *later = all->b.at[d + all->ahead];
        EACH (j, vectors) {
            const vreal shared = load_as_reals(type, line + j * LANES * size, count - j * LANES);
            if (j * LANES * size % LINE_BYTES == 0)
                vec_prefetch(later, (first + j * LANES) * size);
            EACH (i, rows)
                sums[i][j] = vec_fma(splat(all->a[i * all->a_pitch + d]), shared, sums[i][j]);
        }
    }
    EACH (i, rows) {
        real *to = all->to + i * all->to_pitch + first;
        EACH (j, vectors)
            store(to + j * LANES, all->adds ? load(to + j * LANES) + sums[i][j] : sums[i][j]);
    }
}

INLINE void multiply_by_axpy(const struct product all, opdock_type type, int rows) {
    const int64_t span = (int64_t)SPAN * LANES;
    int64_t first = 0;
    for (; first + span <= all.b.length; first += span)
        add_axpy(&all, first, span, type, rows, SPAN);
    if (first + span / 2 <= all.b.length) {
        add_axpy(&all, first, span / 2, type, rows, SPAN / 2);
        first += span / 2;
    }
    if (first < all.b.length)
        add_axpy(&all, first, all.b.length - first, type, rows, SPAN / 2);
}

INLINE void multiply_sized(const struct product *all, opdock_type type, bool dots, int rows) {
    if (dots)
        multiply_by_dots(*all, type, rows);
    else
        multiply_by_axpy(*all, type, rows);
}

/* The part of a product that is up to RUN lines from `first` on. */
INLINE struct product part_of(struct product all, int64_t first, bool dots) {
    all.b.at += first;
    all.b.count = least_of(RUN, all.b.count - first);
    all.to += dots ? first : 0;
    all.a += dots ? 0 : first;
    all.adds |= !dots && first;
    return all;
}

INLINE void multiply_typed(const struct product all, opdock_type type, bool dots, int rows) {
    for (int64_t first = 0; first < all.b.count; first += RUN) {
        struct product part = part_of(all, first, dots);
        int left = rows;
        for (; left >= ROWS_PER_LOAD; left -= ROWS_PER_LOAD) {
            multiply_sized(&part, type, dots, ROWS_PER_LOAD);
            part.a += ROWS_PER_LOAD * part.a_pitch;
            part.to += ROWS_PER_LOAD * part.to_pitch;
        }
        if (left == 1)
            multiply_sized(&part, type, dots, 1);
        else if (left == 2 && ROWS_PER_LOAD > 2)
            multiply_sized(&part, type, dots, 2);
    }
}

/* A product takes rows by ROWS_PER_LOAD, and then one or two more. */
INLINE int padded_rows(int64_t rows) {
    return (int)(rows + (rows % ROWS_PER_LOAD == 3));
}

/* Each dtype has its own functions, so that the compiler allocates registers for few loops. */
#define DEFINE_PRODUCTS(name, type)                                                                \
    __attribute__((noinline)) static void dots_##name(const struct product *all, int rows) {       \
        multiply_typed(*all, type, true, rows);                                                    \
    }                                                                                              \
    __attribute__((noinline)) static void axpy_##name(const struct product *all, int rows) {       \
        multiply_typed(*all, type, false, rows);                                                   \
    }
DEFINE_PRODUCTS(real, REAL_TYPE)
#if REAL_BITS == 32
DEFINE_PRODUCTS(f16, OPDOCK_F16)
DEFINE_PRODUCTS(bf16, OPDOCK_BF16)
DEFINE_PRODUCTS(e4m3, OPDOCK_F8E4M3)
DEFINE_PRODUCTS(e5m2, OPDOCK_F8E5M2)
#endif

/* Lines that cannot be read in place go through `stage`, which has room for RUN of them. */
static void multiply(const struct product *all, int rows, real *stage) {
    static void (*const products[OPDOCK_TYPE_END][2])(const struct product *, int) = {
#if REAL_BITS == 32
        [OPDOCK_F16] = {axpy_f16, dots_f16},
        [OPDOCK_BF16] = {axpy_bf16, dots_bf16},
        [OPDOCK_F8E4M3] = {axpy_e4m3, dots_e4m3},
        [OPDOCK_F8E5M2] = {axpy_e5m2, dots_e5m2},
#endif
        [REAL_TYPE] = {axpy_real, dots_real}
    };
    if (products[all->b.type][all->dots] && is_contiguous(all->b)) {
        products[all->b.type][all->dots](all, rows);
        return;
    }
    const int64_t pitch = round_up(all->b.length, LANES);
    const char *staged[RUN + SPARE_LINES];
    list_lines(staged, (uintptr_t)stage, pitch * REAL_BYTES, RUN);
    for (int64_t first = 0; first < all->b.count; first += RUN) {
        struct product part = part_of(*all, first, all->dots);
        read_lines(stage, pitch, &part.b);
        part.b = (struct lines){staged, part.b.count, part.b.length, REAL_BYTES, REAL_TYPE};
        part.ahead = 0;
        products[REAL_TYPE][all->dots](&part, rows);
    }
}
