/* Attention for a few rows, as in decoding, where the time goes to reading K and V once.
 *
 * Lanes lie along whichever axis of K or V is adjacent, and halves are widened in registers. Where
 * that is the axis summed over, a product is many dot products; where it is the other, it adds up
 * multiples of lines. A chunk's scores fit in a cache, so its softmax is a plain one. */
#include "recompute.h"

enum { MOST_TOGETHER = VEC_BYTES == 64 ? 4 : 2 }; /* rows that share each load */
enum { SIDE = LANE_BYTES / REAL_BYTES, SPAN = 4, RUN = 16 };

/* to = a b', for a's rows. Those are filled up with zeros to whole vectors, and `to` has room for
 * SPAN whole vectors past its own. */
struct product {
    real *to;
    const real *a;
    int64_t to_pitch, a_pitch;
    struct matrix b;
};

struct desk {
    real *queries, *scores, *sums, *biases, *spare;
    double *joined;
    int64_t query_pitch, sum_pitch;
};

enum { SCORE_PITCH = CHUNK_KEYS + LINE_BYTES / REAL_BYTES };

static uintptr_t place_desk(struct desk *desk, const opdock_attention_plan *plan, uintptr_t room) {
    desk->query_pitch = round_up(plan->depth, LANES);
    desk->sum_pitch = round_up(plan->value_depth, (int64_t)SPAN * LANES);
    desk->queries = take_reals(&room, FEW_ROWS * desk->query_pitch);
    desk->scores = take_reals(&room, (int64_t)FEW_ROWS * SCORE_PITCH);
    desk->sums = take_reals(&room, FEW_ROWS * desk->sum_pitch);
    desk->joined = take_doubles(&room, desk->sum_pitch);
    desk->biases = take_reals(&room, CHUNK_KEYS);
    desk->spare = take_reals(&room, SIDE * (CHUNK_KEYS + desk->query_pitch) + desk->sum_pitch);
    return room;
}

static int64_t room_bytes(const opdock_attention_plan *plan) {
    struct desk desk;
    return (int64_t)place_desk(&desk, plan, 0);
}

/* Stores the sum of each of SIDE vectors' lanes. */
INLINE void store_sums(real *to, vreal *sums) {
    typedef real part __attribute__((vector_size(LANE_BYTES)));
    EACH (round, SIDE / 2) { /* its logarithm, as it is 2 or 4 */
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
    vreal own[MOST_TOGETHER];
    EACH (i, rows)
        own[i] = load(all->a + i * all->a_pitch + at);
    EACH (j, SIDE) {
        const vreal shared = load_as_reals(type, lines[j] + at * size, count);
        vec_prefetch(lines[j] + at * size, RUN * all->b.row_step);
        EACH (i, rows)
            sums[i][j] = vec_fma(own[i], shared, sums[i][j]);
    }
}

INLINE void by_dots(const struct product all, opdock_type type, int rows) {
    const struct matrix b = all.b;
    for (int64_t first = 0; first < b.rows; first += SIDE) {
        const char *lines[SIDE];
        vreal sums[MOST_TOGETHER][SIDE];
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

/* For `count` of b's rows from `first`, in so many vectors, and a run of its depth from `start`. */
INLINE void add_multiples(const struct product *all, int64_t first, int64_t count, int64_t start,
                          opdock_type type, int rows, int vectors) {
    const int64_t size = type == REAL_TYPE ? REAL_BYTES : 2;
    const int64_t end = least_of(start + RUN, all->b.depth);
    vreal sums[MOST_TOGETHER][SPAN];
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

INLINE void by_multiples(const struct product all, opdock_type type, int rows) {
    const int64_t span = (int64_t)SPAN * LANES;
    for (int64_t start = 0; start < all.b.depth; start += RUN) {
        int64_t first = 0;
        for (; first + span <= all.b.rows; first += span)
            add_multiples(&all, first, span, start, type, rows, SPAN);
        if (first + span / 2 <= all.b.rows) {
            add_multiples(&all, first, span / 2, start, type, rows, SPAN / 2);
            first += span / 2;
        }
        if (first < all.b.rows)
            add_multiples(&all, first, all.b.rows - first, start, type, rows, SPAN / 2);
    }
}

INLINE void multiply_sized(const struct product *all, opdock_type type, bool dots, int rows) {
    if (dots)
        by_dots(*all, type, rows);
    else
        by_multiples(*all, type, rows);
}

INLINE void multiply_typed(struct product all, opdock_type type, bool dots, int rows) {
    if (rows == 1) {
        multiply_sized(&all, type, dots, 1);
        return;
    }
    if (rows == 2 && MOST_TOGETHER > 2) {
        multiply_sized(&all, type, dots, 2);
        return;
    }
    for (int done = 0; done < rows; done += MOST_TOGETHER) {
        multiply_sized(&all, type, dots, MOST_TOGETHER);
        all.a += MOST_TOGETHER * all.a_pitch;
        all.to += MOST_TOGETHER * all.to_pitch;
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
            move_elements((char *)stage + i * all.b.row_step, size, b.at + (first + i) * b.row_step,
                          b.step, b.depth, size);
        multiply(all, type, rows, NULL);
    }
}

static void mask_row(const struct block *block, const struct desk *desk, int32_t row, int64_t first,
                     int64_t count) {
    const opdock_heads mask = block->plan->mask;
    real *scores = desk->scores + (int64_t)row * SCORE_PITCH;
    const int64_t seen = least_of(count, block->seen[row] < first ? 0 : block->seen[row] - first);
    if (block->mask) {
        const int size = opdock_type_size(mask.arg->type);
        move_elements(desk->spare, size,
                      block->mask + block->mask_offsets[row] + first * mask.column, mask.column,
                      seen, size);
        read_biases(desk->biases, mask.arg->type, desk->spare, seen);
    }
    for (int64_t i = 0; i < seen && (block->mask || block->before != 1); i += LANES) {
        const vreal scaled = load(scores + i) * (real)block->before;
        store(scores + i, block->mask ? biased(scaled, load(desk->biases + i)) : scaled);
    }
    for (int64_t i = seen; i < round_up(count, LANES); i++)
        scores[i] = HIDDEN;
}

static void weigh_row(real *scores, int64_t count, real after, real *partial) {
    vreal mosts = splat(HIDDEN);
    vreal totals = splat(0);
    for (int64_t i = 0; i < count; i += LANES)
        mosts = greater_of(load(scores + i), mosts);
    real most = HIDDEN;
    for (int lane = 0; lane < LANES; lane++)
        most = mosts[lane] > most ? mosts[lane] : most;
    const vreal origin = origin_for(splat(most));
    for (int64_t i = 0; i < count; i += LANES) {
        const vreal weights = power_of_two((load(scores + i) - origin) * after, false);
        store(scores + i, weights);
        totals += weights;
    }
    partial[MOST] = most;
    partial[TOTAL] = 0;
    for (int lane = 0; lane < LANES; lane++)
        partial[TOTAL] += totals[lane];
}

static void run(const struct block *block, int64_t first, void *partial) {
    const opdock_attention_plan *plan = block->plan;
    const int64_t count = least_of(CHUNK_KEYS, block->seen[block->count - 1] - first);
    const int rows = block->count <= 2 ? block->count : (int)round_up(block->count, MOST_TOGETHER);
    real heads[FEW_ROWS][SUMS];
    struct desk desk;
    place_desk(&desk, plan, (uintptr_t)block->room);
    for (int32_t i = 0; i < rows; i++)
        read_reals(desk.queries + i * desk.query_pitch, plan->type, block->q[i], plan->q.column,
                   plan->depth);
    multiply((struct product){desk.scores, desk.queries, SCORE_PITCH, desk.query_pitch,
                              keys_of(block, first, count)},
             plan->type, rows, desk.spare);
    for (int32_t i = 0; i < rows; i++) {
        mask_row(block, &desk, i, first, count);
        weigh_row(desk.scores + (int64_t)i * SCORE_PITCH, count, (real)block->after, heads[i]);
    }
    multiply((struct product){desk.sums, desk.scores, desk.sum_pitch, SCORE_PITCH,
                              values_of(block, first, count)},
             plan->type, rows, desk.spare);
    for (int32_t i = 0; i < block->count; i++) {
        real *own = (real *)partial + i * (SUMS + plan->value_depth);
        memcpy(own, heads[i], sizeof heads[i]);
        memcpy(own + SUMS, desk.sums + i * desk.sum_pitch, (size_t)plan->value_depth * sizeof *own);
    }
}

/* In f64, so that rounding does not grow with the chunks. */
static void join_row(const struct block *block, const struct desk *desk, int32_t row,
                     const real *partials) {
    const int64_t depth = block->plan->value_depth;
    const int64_t pitch = block->count * (SUMS + depth);
    const int64_t chunks = (block->seen[row] + CHUNK_KEYS - 1) / CHUNK_KEYS;
    double *sums = desk->joined;
    real most = HIDDEN;
    double total = 0;
    for (int64_t chunk = 0; chunk < chunks; chunk++)
        most = partials[chunk * pitch + MOST] > most ? partials[chunk * pitch + MOST] : most;
    memset(sums, 0, (size_t)depth * sizeof *sums);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        const real *own = partials + chunk * pitch;
        const double kept =
            power_of_two((own[MOST] - origin_for(splat(most))) * (real)block->after, false)[0];
        total += kept * own[TOTAL];
#pragma omp simd
        for (int64_t d = 0; d < depth; d++)
            sums[d] += kept * own[SUMS + d];
    }
    real *results = desk->sums;
    real zero = 0; /* unless a result is not finite */
#pragma omp simd reduction(+ : zero)
    for (int64_t d = 0; d < depth; d++) {
        results[d] = (real)(total != 0 ? sums[d] / total : 0);
        zero += results[d] * 0;
    }
    if (zero != 0)
        recompute_row(block, row, results);
    write_row(block, row, results, desk->spare);
}

static void join(const struct block *block, const void *partials) {
    struct desk desk;
    place_desk(&desk, block->plan, (uintptr_t)block->room);
    for (int32_t i = 0; i < block->count; i++)
        join_row(block, &desk, i, (const real *)partials + i * (SUMS + block->plan->value_depth));
}

const struct few_kernel FOR_KERNEL(few) = {room_bytes, run, join};
