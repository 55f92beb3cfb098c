/* Attention for a few query rows, as in decoding, where reading K and V once takes most of the
 * time.
 *
 * Lanes lie along whichever axis of K or V is contiguous, and halves are widened in registers. If
 * that is the axis summed over, a product is many dot products. Otherwise it is a sum of scaled
 * vectors (axpy). A chunk's scores fit in the cache, so its softmax need not be online. */
#include "recompute.h"

enum { ROWS_PER_LOAD = VEC_BYTES == 64 ? 4 : 2 }; /* query rows that share each load of K or V */
enum { SIDE = LANE_BYTES / REAL_BYTES, SPAN = 4, RUN = 16 };

/* The product to = a b^T. The rows of `a` are padded with zeros to whole vectors, and `to` has room
 * for SPAN whole vectors past its end. */
struct product {
    real *to;
    const real *a;
    int64_t to_pitch, a_pitch;
    struct matrix b;
};

struct workspace {
    real *queries, *scores, *sums, *biases, *spare;
    double *combined;
    int64_t query_pitch, sum_pitch;
};

enum { SCORE_PITCH = CHUNK_KEYS + LINE_BYTES / REAL_BYTES };

static uintptr_t place_workspace(struct workspace *ws, const opdock_attention_plan *plan,
                                 uintptr_t scratch) {
    ws->query_pitch = round_up(plan->depth, LANES);
    ws->sum_pitch = round_up(plan->value_depth, (int64_t)SPAN * LANES);
    ws->queries = alloc_reals(&scratch, MAX_DECODE_ROWS * ws->query_pitch);
    ws->scores = alloc_reals(&scratch, (int64_t)MAX_DECODE_ROWS * SCORE_PITCH);
    ws->sums = alloc_reals(&scratch, MAX_DECODE_ROWS * ws->sum_pitch);
    ws->combined = alloc_doubles(&scratch, ws->sum_pitch);
    ws->biases = alloc_reals(&scratch, CHUNK_KEYS);
    ws->spare = alloc_reals(&scratch, SIDE * (CHUNK_KEYS + ws->query_pitch) + ws->sum_pitch);
    return scratch;
}

static int64_t workspace_bytes(const opdock_attention_plan *plan) {
    struct workspace ws;
    return (int64_t)place_workspace(&ws, plan, 0);
}

/* Stores the horizontal sum of each of SIDE vectors. */
INLINE void store_sums(real *to, vreal *sums) {
    typedef real part __attribute__((vector_size(LANE_BYTES)));
    EACH (round, SIDE / 2) { /* SIDE / 2 is log2(SIDE), as SIDE is 2 or 4 */
        const int count = SIDE >> round;
        EACH (i, count / 2) {
            const vec a = (vec)sums[i];
            const vec b = (vec)sums[i + count / 2];
            sums[i] = (vreal)vec_interleave(REAL_BYTES, false, a, b) +
                      (vreal)vec_interleave(REAL_BYTES, true, a, b);
        }
    }
    part whole = {0};
    EACH (lane, VEC_BYTES / LANE_BYTES) {
        part own;
        vec_store_lane((char *)&own, (vec)sums[0], (int)lane);
        whole = lane ? whole + own : own;
    }
    memcpy(to, &whole, sizeof whole);
}

INLINE void add_dots(vreal (*sums)[SIDE], const struct product *all, const char *const *lines,
                     int64_t at, int64_t count, opdock_type type, int rows) {
    const int size = type == REAL_TYPE ? REAL_BYTES : 2;
    vreal own[ROWS_PER_LOAD];
    EACH (i, rows)
        own[i] = load(all->a + i * all->a_pitch + at);
    EACH (j, SIDE) {
        const vreal shared = load_as_reals(type, lines[j] + at * size, count);
        vec_prefetch(lines[j] + at * size, RUN * all->b.row_step);
        EACH (i, rows)
            sums[i][j] = vec_fma(own[i], shared, sums[i][j]);
    }
}

INLINE void multiply_by_dots(const struct product all, opdock_type type, int rows) {
    const struct matrix b = all.b;
    for (int64_t first = 0; first < b.rows; first += SIDE) {
        const char *lines[SIDE];
        vreal sums[ROWS_PER_LOAD][SIDE];
        EACH (j, SIDE) {
            lines[j] = b.at + least_of(first + j, b.rows - 1) * b.row_step;
            EACH (i, rows)
                sums[i][j] = splat(0);
        }
        int64_t at = 0;
        for (; at + LANES <= b.depth; at += LANES)
            add_dots(sums, &all, lines, at, LANES, type, rows);
        if (at < b.depth)
            add_dots(sums, &all, lines, at, b.depth - at, type, rows);
        EACH (i, rows)
            store_sums(all.to + i * all.to_pitch + first, sums[i]);
    }
}

/* Accumulates `count` of b's rows from `first` on, in `vectors` vectors, over RUN steps of its
 * depth from `start` on. */
INLINE void add_axpy(const struct product *all, int64_t first, int64_t count, int64_t start,
                     opdock_type type, int rows, int vectors) {
    const int64_t size = type == REAL_TYPE ? REAL_BYTES : 2;
    const int64_t end = least_of(start + RUN, all->b.depth);
    vreal sums[ROWS_PER_LOAD][SPAN];
    EACH (i, rows)
        EACH (j, vectors)
            sums[i][j] = splat(0);
    for (int64_t d = start; d < end; d++) {
        const char *line = all->b.at + d * all->b.step + first * size;
        EACH (j, vectors) {
            const vreal shared = load_as_reals(type, line + j * LANES * size, count - j * LANES);
            if (j * LANES * size % LINE_BYTES == 0)
                vec_prefetch(line + j * LANES * size, RUN * all->b.step);
            EACH (i, rows)
                sums[i][j] = vec_fma(splat(all->a[i * all->a_pitch + d]), shared, sums[i][j]);
        }
    }
    EACH (i, rows) {
        real *to = all->to + i * all->to_pitch + first;
        EACH (j, vectors)
            store(to + j * LANES, start ? load(to + j * LANES) + sums[i][j] : sums[i][j]);
    }
}

INLINE void multiply_by_axpy(const struct product all, opdock_type type, int rows) {
    const int64_t span = (int64_t)SPAN * LANES;
    for (int64_t start = 0; start < all.b.depth; start += RUN) {
        int64_t first = 0;
        for (; first + span <= all.b.rows; first += span)
            add_axpy(&all, first, span, start, type, rows, SPAN);
        if (first + span / 2 <= all.b.rows) {
            add_axpy(&all, first, span / 2, start, type, rows, SPAN / 2);
            first += span / 2;
        }
        if (first < all.b.rows)
            add_axpy(&all, first, all.b.rows - first, start, type, rows, SPAN / 2);
    }
}

INLINE void multiply_sized(const struct product *all, opdock_type type, bool dots, int rows) {
    if (dots)
        multiply_by_dots(*all, type, rows);
    else
        multiply_by_axpy(*all, type, rows);
}

INLINE void multiply_typed(struct product all, opdock_type type, bool dots, int rows) {
    if (rows == 1) {
        multiply_sized(&all, type, dots, 1);
        return;
    }
    if (rows == 2 && ROWS_PER_LOAD > 2) {
        multiply_sized(&all, type, dots, 2);
        return;
    }
    for (int done = 0; done < rows; done += ROWS_PER_LOAD) {
        multiply_sized(&all, type, dots, ROWS_PER_LOAD);
        all.a += ROWS_PER_LOAD * all.a_pitch;
        all.to += ROWS_PER_LOAD * all.to_pitch;
    }
}

static void multiply(struct product all, opdock_type type, int rows, real *stage) {
    const int size = opdock_type_size(type);
    const struct matrix b = all.b;
    const bool dots = b.step == size || !b.depth;
    if (dots || b.row_step == size) {
        if (REAL_BITS == 64 || type == REAL_TYPE)
            multiply_typed(all, REAL_TYPE, dots, rows);
        else if (type == OPDOCK_F16)
            multiply_typed(all, OPDOCK_F16, dots, rows);
        else
            multiply_typed(all, OPDOCK_BF16, dots, rows);
        return;
    }
    for (int64_t first = 0; first < b.rows; first += SIDE, all.to += SIDE) {
        all.b = (struct matrix){(char *)stage, least_of(SIDE, b.rows - first), b.depth,
                                b.depth * size, size};
        for (int64_t i = 0; i < all.b.rows; i++)
            copy_elements((char *)stage + i * all.b.row_step, size, b.at + (first + i) * b.row_step,
                          b.step, b.depth, size);
        multiply(all, type, rows, NULL);
    }
}

static void mask_row(const struct block *block, const struct workspace *ws, int32_t row,
                     int64_t first, int64_t count) {
    const opdock_heads mask = block->plan->mask;
    real *scores = ws->scores + (int64_t)row * SCORE_PITCH;
    const int64_t visible =
        least_of(count, block->visible[row] < first ? 0 : block->visible[row] - first);
    if (block->mask) {
        const int size = opdock_type_size(mask.arg->type);
        copy_elements(ws->spare, size, block->mask + block->mask_offsets[row] + first * mask.column,
                      mask.column, visible, size);
        read_biases(ws->biases, mask.arg->type, ws->spare, visible);
    }
    for (int64_t i = 0; i < visible && (block->mask || block->score_scale != 1); i += LANES) {
        const vreal scaled = load(scores + i) * (real)block->score_scale;
        store(scores + i, block->mask ? biased(scaled, load(ws->biases + i)) : scaled);
    }
    for (int64_t i = visible; i < round_up(count, LANES); i++)
        scores[i] = MASKED;
}

static void softmax_row(real *scores, int64_t count, real exp2_scale, real *partial) {
    vreal maxima = splat(MASKED);
    vreal totals = splat(0);
    for (int64_t i = 0; i < count; i += LANES)
        maxima = max_of(load(scores + i), maxima);
    real max = MASKED;
    for (int lane = 0; lane < LANES; lane++)
        max = maxima[lane] > max ? maxima[lane] : max;
    const vreal offset = softmax_offset(splat(max));
    for (int64_t i = 0; i < count; i += LANES) {
        const vreal weights = power_of_two((load(scores + i) - offset) * exp2_scale, false);
        store(scores + i, weights);
        totals += weights;
    }
    partial[ROW_MAX] = max;
    partial[TOTAL] = 0;
    for (int lane = 0; lane < LANES; lane++)
        partial[TOTAL] += totals[lane];
}

static void run(const struct block *block, int64_t first, void *partial) {
    const opdock_attention_plan *plan = block->plan;
    const int64_t count = least_of(CHUNK_KEYS, block->visible[block->count - 1] - first);
    const int rows = block->count <= 2 ? block->count : (int)round_up(block->count, ROWS_PER_LOAD);
    real heads[MAX_DECODE_ROWS][SUMS];
    struct workspace ws;
    place_workspace(&ws, plan, (uintptr_t)block->scratch);
    for (int32_t i = 0; i < rows; i++)
        read_reals(ws.queries + i * ws.query_pitch, plan->type, block->q[i], plan->q.column,
                   plan->depth);
    multiply((struct product){ws.scores, ws.queries, SCORE_PITCH, ws.query_pitch,
                              keys_of(block, first, count)},
             plan->type, rows, ws.spare);
    for (int32_t i = 0; i < rows; i++) {
        mask_row(block, &ws, i, first, count);
        softmax_row(ws.scores + (int64_t)i * SCORE_PITCH, count, (real)block->exp2_scale, heads[i]);
    }
    multiply((struct product){ws.sums, ws.scores, ws.sum_pitch, SCORE_PITCH,
                              values_of(block, first, count)},
             plan->type, rows, ws.spare);
    for (int32_t i = 0; i < block->count; i++) {
        real *own = (real *)partial + i * (SUMS + plan->value_depth);
        memcpy(own, heads[i], sizeof heads[i]);
        memcpy(own + SUMS, ws.sums + i * ws.sum_pitch, (size_t)plan->value_depth * sizeof *own);
    }
}

/* Combines a row's chunks in f64, so that rounding error does not grow with their number. */
static void combine_row(const struct block *block, const struct workspace *ws, int32_t row,
                        const real *partials) {
    const int64_t depth = block->plan->value_depth;
    const int64_t pitch = block->count * (SUMS + depth);
    const int64_t chunks = (block->visible[row] + CHUNK_KEYS - 1) / CHUNK_KEYS;
    double *sums = ws->combined;
    real max = MASKED;
    double total = 0;
    for (int64_t chunk = 0; chunk < chunks; chunk++)
        max = partials[chunk * pitch + ROW_MAX] > max ? partials[chunk * pitch + ROW_MAX] : max;
    memset(sums, 0, (size_t)depth * sizeof *sums);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        const real *own = partials + chunk * pitch;
        const double rescale = power_of_two(
            (own[ROW_MAX] - softmax_offset(splat(max))) * (real)block->exp2_scale, false)[0];
        total += rescale * own[TOTAL];
#pragma omp simd
        for (int64_t d = 0; d < depth; d++)
            sums[d] += rescale * own[SUMS + d];
    }
    real *results = ws->sums;
    real zero = 0; /* becomes NaN if a result is not finite */
#pragma omp simd reduction(+ : zero)
    for (int64_t d = 0; d < depth; d++) {
        results[d] = (real)(total != 0 ? sums[d] / total : 0);
        zero += results[d] * 0;
    }
    if (zero != 0)
        recompute_row(block, row, results);
    write_row(block, row, results, ws->spare);
}

static void combine(const struct block *block, const void *partials) {
    struct workspace ws;
    place_workspace(&ws, block->plan, (uintptr_t)block->scratch);
    for (int32_t i = 0; i < block->count; i++)
        combine_row(block, &ws, i, (const real *)partials + i * (SUMS + block->plan->value_depth));
}

const struct decode_kernel FOR_KERNEL(decode) = {workspace_bytes, run, combine};
