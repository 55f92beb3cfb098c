/* For decode.c: multiplies a few rows by a few lines of K or V, which are widened in registers.
 *
 * If the lines lie along the axis that is summed over, that is many dot products. Otherwise it is a
 * sum of scaled lines (axpy). Both prefetch other lines as they go. */

enum { ROWS_PER_LOAD = VEC_BYTES == 64 ? 4 : 2 }; /* query rows that share each load of K or V */
enum { SPAN = 4, RUN = 16 };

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
        prefetch_to_l1(lines[SIDE + j], later_offset);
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
                prefetch_to_l1(later, j * LANES * size);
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
