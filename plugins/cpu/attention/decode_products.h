/* For decode.c: products of a few rows with lines of K or V, which are widened in registers.
 *
 * If the lines lie along the axis that is summed over, a product is many dot products. Otherwise it
 * is a sum of scaled lines (axpy). Both go in steps of RUN lines of one head, and prefetch the
 * lines of a later step. The heads take turns, so that the steps follow the order of memory. */

enum { ROWS_PER_LOAD = VEC_BYTES == 64 ? 4 : 2 }; /* query rows that share each load of K or V */
enum { SPAN = 4, RUN = 16 };
/* Touching so many cache lines starts the processor's own prefetcher on a page. */
enum { TOUCHED_LINES = 4 };

/* The rows of `a` are finite up to whole vectors, and those of `to` have room for SPAN / 2 whole
 * vectors past their end. */
struct product {
    real *to;
    const real *a;
    int64_t to_pitch, a_pitch;
    int64_t rows;             /* of `a` and `to`, for each head */
    struct lines b;           /* of the first head. The list can be read to a multiple of SIDE */
    int64_t heads, head_step; /* each head's lines are so many bytes past the last one's */
    int64_t turn;             /* each head takes so many lines in its turn, and at least RUN */
    int64_t listed;           /* the list's length, with what is only there to be prefetched */
    int64_t ahead;            /* the prefetch distance, in lines of any head */
    int64_t far_ahead;        /* if not 0, the distance in lines at which a page is first touched */
    bool interleaved;         /* in memory, all heads of a key come before the next key */
    bool dots;
    bool adds; /* to what `to` holds */
};

/* Up to RUN lines of one head, and a few of its rows. */
struct step {
    real *to;
    const real *a;
    int64_t to_pitch, a_pitch;
    const char *const *lines, *const *later; /* to read, and to prefetch */
    int64_t offset, later_offset;            /* of the head from those lines */
    int64_t count, length;
    bool adds;
};

INLINE void prefetch_line(const char *line, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)line + (uintptr_t)offset), 0, 3);
}

/* fp8 is widened two vectors at a time. */
INLINE int vectors_per_load(opdock_type type) {
    return opdock_is_fp8(type) ? 2 : 1;
}

/* Loads up to that many vectors of elements. e4m3 comes out 256 times too small, which `restored`
 * makes up for in the sums. */
INLINE void load_widened(vreal *to, opdock_type type, const char *from, int64_t count) {
    if (!opdock_is_fp8(type)) {
        *to = load_as_reals(type, from, count);
        return;
    }
    const vec halves =
        fp8_as_f16(type, count < VEC_BYTES / 2 ? vec_load(from, count) : vec_load_half(from));
    to[0] = (vreal)vec_widen_f16(halves);
    to[1] = (vreal)vec_widen_f16(vec_swap_words(halves, VEC_BYTES / 8));
}

INLINE vreal restored(vreal sums, opdock_type type) {
    return type == OPDOCK_F8E4M3 ? sums * 256 : sums;
}

/* Stores the horizontal sum of each of SIDE vectors. */
INLINE void store_sums(real *to, vreal *sums, opdock_type type, bool adds) {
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
    vec_store_lane((char *)&whole, (vec)restored(sums[0], type), 0);
    if (adds) {
        memcpy(&before, to, sizeof before);
        whole += before;
    }
    memcpy(to, &whole, sizeof whole);
}

/* Hides a value from GCC, which would give each address that follows from it a register. */
INLINE int64_t opaque(int64_t value) {
    __asm__("" : "+r"(value));
    return value;
}

/* Adds `loads` loads of `count` elements each, from element `at` on. */
INLINE void add_dots(vreal (*sums)[SIDE], const struct step *step, const char *const *lines,
                     int64_t at, int64_t loads, int64_t count, opdock_type type, int rows) {
    const int64_t size = opdock_type_size(type);
    const int vectors = count > LANES ? vectors_per_load(type) : 1;
    const int64_t offset = opaque(step->offset + at * size);
    const int64_t later_offset = opaque(step->later_offset + at * size);
    EACH (j, SIDE)
        prefetch_line(lines[SIDE + j], later_offset);
    EACH (n, loads) {
        vreal own[2][ROWS_PER_LOAD];
        EACH (k, vectors)
            EACH (i, rows)
                own[k][i] = load(step->a + i * step->a_pitch + at + n * count + k * LANES);
        EACH (j, SIDE) {
            vreal shared[2];
            load_widened(shared, type, lines[j] + offset + n * count * size, count);
            EACH (k, vectors)
                EACH (i, rows)
                    sums[i][j] = vec_fma(own[k][i], shared[k], sums[i][j]);
        }
    }
}

INLINE void multiply_by_dots(const struct step step, opdock_type type, int rows) {
    const int64_t width = (int64_t)vectors_per_load(type) * LANES;
    const int64_t loads = least_of(LINE_BYTES / width / opdock_type_size(type), 4);
    for (int64_t first = 0; first < step.count; first += SIDE) {
        const char *lines[2 * SIDE]; /* to read, and to prefetch */
        vreal sums[ROWS_PER_LOAD][SIDE];
        EACH (j, SIDE) {
            lines[j] = step.lines[first + j];
            lines[SIDE + j] = step.later[first + j];
            EACH (i, rows)
                sums[i][j] = splat(0);
        }
        int64_t at = 0;
        for (; at + loads * width <= step.length; at = opaque(at + loads * width))
            add_dots(sums, &step, lines, at, loads, width, type, rows);
        for (; loads * width > LANES && at + LANES <= step.length; at = opaque(at + LANES))
            add_dots(sums, &step, lines, at, 1, LANES, type, rows);
        if (at < step.length)
            add_dots(sums, &step, lines, at, 1, least_of(step.length - at, LANES - 1), type, rows);
        EACH (i, rows)
            store_sums(step.to + i * step.to_pitch + first, sums[i], type, step.adds);
    }
}

/* Sums `count` elements of the lines from `first` on, in `vectors` vectors. */
INLINE void add_axpy(const struct step *step, int64_t first, int64_t count, opdock_type type,
                     int rows, int vectors) {
    const int64_t size = opdock_type_size(type);
    vreal sums[ROWS_PER_LOAD][SPAN];
    EACH (i, rows)
        EACH (j, vectors)
            sums[i][j] = splat(0);
    const int64_t offset = opaque(step->offset + first * size);
    const int64_t later_offset = opaque(step->later_offset + first * size);
    for (int64_t d = 0; d < step->count; d++) {
        const char *line = step->lines[d] + offset;
        const char *later = (char *)opaque((intptr_t)step->later[d] + later_offset);
        vreal shared[2];
        EACH (j, vectors) {
            if (j % vectors_per_load(type) == 0)
                load_widened(shared, type, line + j * LANES * size, count - j * LANES);
            if (j * LANES * size % LINE_BYTES == 0)
                prefetch_line(later, j * LANES * size);
            EACH (i, rows)
                sums[i][j] = vec_fma(splat(step->a[i * step->a_pitch + d]),
                                     shared[j % vectors_per_load(type)], sums[i][j]);
        }
    }
    EACH (i, rows) {
        real *to = step->to + i * step->to_pitch + first;
        EACH (j, vectors) {
            const vreal own = restored(sums[i][j], type);
            store(to + j * LANES, step->adds ? load(to + j * LANES) + own : own);
        }
    }
}

INLINE void multiply_by_axpy(const struct step step, opdock_type type, int rows) {
    const int64_t span = (int64_t)SPAN * LANES;
    int64_t first = 0;
    for (; first + span <= step.length; first += span)
        add_axpy(&step, first, span, type, rows, SPAN);
    if (first + span / 2 <= step.length) {
        add_axpy(&step, first, span / 2, type, rows, SPAN / 2);
        first += span / 2;
    }
    if (first < step.length)
        add_axpy(&step, first, step.length - first, type, rows, SPAN / 2);
}

INLINE void multiply_sized(const struct step *step, opdock_type type, bool dots, int rows) {
    if (dots)
        multiply_by_dots(*step, type, rows);
    else
        multiply_by_axpy(*step, type, rows);
}

INLINE void multiply_rows(struct step step, opdock_type type, bool dots, int64_t rows) {
    for (; rows >= ROWS_PER_LOAD; rows -= ROWS_PER_LOAD) {
        multiply_sized(&step, type, dots, ROWS_PER_LOAD);
        step.a += ROWS_PER_LOAD * step.a_pitch;
        step.to += ROWS_PER_LOAD * step.to_pitch;
    }
    if (rows == 1)
        multiply_sized(&step, type, dots, 1);
    else if (rows == 2 && ROWS_PER_LOAD > 2)
        multiply_sized(&step, type, dots, 2);
    else if (rows == 3 && ROWS_PER_LOAD > 3)
        multiply_sized(&step, type, dots, 3);
}

INLINE struct step step_of(const struct product *all, int64_t first, int64_t head, bool dots) {
    return (struct step){.to = all->to + head * all->rows * all->to_pitch + (dots ? first : 0),
                         .a = all->a + head * all->rows * all->a_pitch + (dots ? 0 : first),
                         .to_pitch = all->to_pitch,
                         .a_pitch = all->a_pitch,
                         .lines = all->b.at + first,
                         .offset = head * all->head_step,
                         .count = least_of(RUN, all->b.count - first),
                         .length = all->b.length,
                         .adds = all->adds || (!dots && first)};
}

/* Lists a step's share of RUN lines of all heads, by key and then by head. */
INLINE void list_in_memory_order(const char **to, const char *const *lines, int64_t share,
                                 const struct product *all) {
    int64_t head = (int32_t)(share * RUN) % (int32_t)all->heads;
    lines += (int32_t)(share * RUN) / (int32_t)all->heads;
    for (int i = 0; i < RUN; i++) {
        to[i] = (char *)((uintptr_t)*lines + (uintptr_t)(head * all->head_step));
        if (++head == all->heads) {
            head = 0;
            lines++;
        }
    }
}

/* A place in the order of steps. */
struct cursor {
    int64_t start, head, within; /* `start` is the first line of the heads' turns */
};

INLINE void advance(struct cursor *at, const struct product *all) {
    at->within += RUN;
    if (at->within < all->turn && at->start + at->within < all->b.count)
        return;
    if (++at->head == all->heads) {
        at->head = 0;
        at->start += at->within;
    }
    at->within = 0;
}

INLINE void multiply_typed(const struct product all, opdock_type type, bool dots) {
    const char *in_order[RUN];
    struct cursor later = {0};
    for (int64_t i = RUN; i <= all.ahead; i += RUN)
        advance(&later, &all);
    for (struct cursor at = {0}; at.start < all.b.count;
         advance(&at, &all), advance(&later, &all)) {
        struct step step = step_of(&all, at.start + at.within, at.head, dots);
        step.later =
            all.b.at + least_of(later.start + later.within + all.ahead % RUN, all.listed - RUN);
        step.later_offset = later.head * all.head_step;
        if (all.interleaved) {
            list_in_memory_order(in_order, step.later, later.head, &all);
            step.later = in_order;
            step.later_offset = 0;
        }
        if (all.far_ahead && !at.within && at.start + all.far_ahead < all.listed)
            EACH (i, TOUCHED_LINES)
                prefetch_line(all.b.at[at.start + all.far_ahead], step.offset + i * LINE_BYTES);
        multiply_rows(step, type, dots, all.rows);
    }
}

/* Each dtype has its own functions, so that the compiler allocates registers for few loops. */
#define DEFINE_PRODUCTS(name, type)                                                                \
    __attribute__((noinline)) static void dots_##name(const struct product *all) {                 \
        multiply_typed(*all, type, true);                                                          \
    }                                                                                              \
    __attribute__((noinline)) static void axpy_##name(const struct product *all) {                 \
        multiply_typed(*all, type, false);                                                         \
    }
DEFINE_PRODUCTS(real, REAL_TYPE)
#if REAL_BITS == 32
DEFINE_PRODUCTS(f16, OPDOCK_F16)
DEFINE_PRODUCTS(bf16, OPDOCK_BF16)
DEFINE_PRODUCTS(e4m3, OPDOCK_F8E4M3)
DEFINE_PRODUCTS(e5m2, OPDOCK_F8E5M2)
#endif

/* Takes lines that cannot be read in place through `stage`, which has room for RUN of them. */
static void multiply_staged(const struct product *all, real *stage) {
    const int64_t pitch = round_up(all->b.length, LANES);
    const char *given[RUN];
    const char *staged[RUN];
    list_lines(staged, (uintptr_t)stage, pitch * REAL_BYTES, RUN);
    for (int64_t first = 0; first < all->b.count; first += RUN) {
        for (int64_t head = 0; head < all->heads; head++) {
            const struct step step = step_of(all, first, head, all->dots);
            for (int64_t i = 0; i < step.count; i++)
                given[i] = step.lines[i] + step.offset;
            read_lines(stage, pitch,
                       &(struct lines){given, step.count, step.length, all->b.step, all->b.type});
            (all->dots ? dots_real : axpy_real)(
                &(struct product){step.to,
                                  step.a,
                                  step.to_pitch,
                                  step.a_pitch,
                                  all->rows,
                                  {staged, step.count, step.length, REAL_BYTES, REAL_TYPE},
                                  .heads = 1,
                                  .listed = RUN,
                                  .adds = step.adds});
        }
    }
}

static void multiply(const struct product *all, real *stage) {
    static void (*const products[OPDOCK_TYPE_END][2])(const struct product *) = {
#if REAL_BITS == 32
        [OPDOCK_F16] = {axpy_f16, dots_f16},
        [OPDOCK_BF16] = {axpy_bf16, dots_bf16},
        [OPDOCK_F8E4M3] = {axpy_e4m3, dots_e4m3},
        [OPDOCK_F8E5M2] = {axpy_e5m2, dots_e5m2},
#endif
        [REAL_TYPE] = {axpy_real, dots_real}
    };
    if (products[all->b.type][all->dots] && is_contiguous(all->b))
        products[all->b.type][all->dots](all);
    else
        multiply_staged(all, stage);
}
