/* Attention for a few query rows, as in decoding, where reading K and V once takes most of the
 * time.
 *
 * A chunk's keys are first listed as runs, without those that the mask hides from every row or
 * whose page is not in the pool. The scores of what is left lie side by side. They fit in the
 * cache, so a chunk's softmax need not be online. Lanes lie along whichever axis of K or V is
 * contiguous. A block may have several key heads, which share the list. */
#include "recompute.h"
#include "softmax.h"

#include "decode_products.h"

enum { CHUNK_KEYS = 1024, SCORE_PITCH = CHUNK_KEYS + SPAN / 2 * LANES + LINE_BYTES / REAL_BYTES };
enum { MOST_AHEAD = 256 }; /* the longest prefetch distance, in lines */

struct partial {
    real max[MAX_DECODE_BLOCK], total[MAX_DECODE_BLOCK];
    _Alignas(LINE_BYTES) real sums[]; /* a line for each row */
};

struct workspace {
    real *queries, *scores, *biases, *spare;
    int64_t query_pitch, sum_pitch;
    struct run *runs, *runs_end;
    int64_t keys;                   /* in all runs */
    bool biased;                    /* the mask changes some of their scores */
    const char **lines, **features; /* the addresses of keys, and of a transposed run's features */
    int64_t listed;                 /* in `lines` */
    bool merged;
    double max[MAX_DECODE_BLOCK], total[MAX_DECODE_BLOCK], *sums; /* of the merged chunks */
};

#include "decode_keys.h"

static int64_t sum_pitch(const opdock_attention_plan *plan) {
    const int64_t overrun = (int64_t)SPAN / 2 * LANES;
    return round_up(plan->value_depth, overrun) + overrun;
}

INLINE uintptr_t place_workspace(struct workspace *ws, const opdock_attention_plan *plan,
                                 int64_t rows, uintptr_t scratch) {
    const int64_t keys = least_of(plan->keys, CHUNK_KEYS);
    const int64_t longest = round_up(most_of(plan->depth, plan->value_depth), LANES);
    (void)ALLOC(&scratch, struct workspace, 1);
    ws->query_pitch = round_up(plan->depth, LANES);
    ws->sum_pitch = sum_pitch(plan);
    ws->queries = ALLOC(&scratch, real, rows * ws->query_pitch);
    ws->scores = ALLOC(&scratch, real, rows * SCORE_PITCH);
    ws->biases = ALLOC(&scratch, real, keys);
    ws->runs = ALLOC(&scratch, struct run, keys);
    ws->lines = ALLOC(&scratch, const char *, 2 * (keys + SIDE) + MOST_AHEAD + SPARE_LINES);
    ws->features = ALLOC(&scratch, const char *, longest + 2 * (int64_t)RUN);
    ws->sums = ALLOC(&scratch, double, rows * ws->sum_pitch);
    ws->spare = ALLOC(&scratch, real, RUN * most_of(longest, round_up(keys, LANES)));
    return scratch;
}

static int64_t workspace_bytes(const opdock_attention_plan *plan, int64_t rows) {
    struct workspace ws;
    return (int64_t)place_workspace(&ws, plan, rows, 0);
}

static int64_t partial_bytes(const opdock_attention_plan *plan, int64_t rows) {
    return round_up((int64_t)sizeof(struct partial) + rows * sum_pitch(plan) * REAL_BYTES,
                    LINE_BYTES);
}

static bool start(const struct block *block) {
    struct workspace *ws = (struct workspace *)block->scratch;
    const struct lines queries = queries_of(block, 0, block->count);
    place_workspace(ws, block->plan, block->count, (uintptr_t)block->scratch);
    read_lines(ws->queries, ws->query_pitch, &queries);
    ws->merged = false;
    return true;
}

/* ---- The softmax ---- */

static void read_mask(const struct block *block, const struct workspace *ws, int32_t row) {
    const opdock_heads mask = block->plan->mask;
    const int size = opdock_type_size(mask.arg->type);
    char *to = (char *)ws->spare;
    for (const struct run *run = ws->runs; run < ws->runs_end; to += run->count * size, run++)
        copy_elements(to, size, block->mask + block->mask_offsets[row] + run->first * mask.column,
                      mask.column, run->count, size);
    read_biases(ws->biases, mask.arg->type, ws->spare, ws->keys);
}

/* How many of the listed keys come before this one. */
INLINE int64_t keys_before(const struct workspace *ws, int64_t key) {
    int64_t before = ws->keys;
    if (key <= ws->runs->first)
        return 0;
    for (const struct run *run = ws->runs_end; run-- > ws->runs && key < run->first + run->count;)
        before -= least_of(run->count, run->first + run->count - key);
    return before;
}

/* Turns a row's dot products into weights, and pads them with a vector of zeros. */
static void softmax_row(const struct block *block, const struct workspace *ws, int32_t row,
                        struct partial *partial) {
    real *scores = ws->scores + (int64_t)row * SCORE_PITCH;
    const int64_t count = ws->keys;
    const bool has_biases = ws->biased;
    const real *biases = ws->biases;
    const real score_scale = (real)block->score_scale;
    const real exp2_scale = (real)block->exp2_scale;
    const vreal first = splat((real)keys_before(ws, block->visible[row].first));
    const vreal end = splat((real)keys_before(ws, block->visible[row].end));
    vreal maxima = splat(MASKED);
    vreal totals = splat(0);
    vreal places;
    EACH (i, LANES)
        places[i] = (real)i;
    if (block->plan->softcap != 0)
        cap_scores(scores, count, (real)block->cap_scale);
    for (int64_t i = 0; i < count; i += LANES, places += (real)LANES) {
        vreal score = load(scores + i) * score_scale;
        score = has_biases ? biased(score, load(biases + i)) : score;
        score = where(places, OPDOCK_LT, end, score, splat(MASKED));
        score = where(first, OPDOCK_LE, places, score, splat(MASKED));
        store(scores + i, score);
        maxima = max_of(score, maxima);
    }
    partial->max[row] = max_of_lanes(maxima);
    const vreal offset = softmax_offset(splat(partial->max[row]));
    for (int64_t i = 0; i < count; i += LANES) {
        const vreal weights = power_of_two((load(scores + i) - offset) * exp2_scale, false);
        store(scores + i, weights);
        totals += weights;
    }
    store(scores + round_up(count, LANES), splat(0));
    partial->total[row] = sum_of_lanes(totals);
}

static void attend(const struct block *block, opdock_key_range chunk, void *result) {
    struct workspace *ws = (struct workspace *)block->scratch;
    struct partial *partial = result;
    find_runs(block, ws, chunk);
    if (!ws->keys) {
        for (int32_t row = 0; row < block->count; row++) {
            partial->max[row] = MASKED;
            partial->total[row] = 0;
        }
        return;
    }
    list_keys(block, ws);
    multiply_cache(
        block, ws, K,
        (struct product){ws->scores, ws->queries, SCORE_PITCH, .a_pitch = ws->query_pitch});
    for (int32_t row = 0; row < block->count; row++) {
        if (ws->biased && (!row || block->mask_offsets[row] != block->mask_offsets[row - 1]))
            read_mask(block, ws, row);
        softmax_row(block, ws, row, partial);
    }
    multiply_cache(
        block, ws, V,
        (struct product){partial->sums, ws->scores, ws->sum_pitch, .a_pitch = SCORE_PITCH});
}

/* ---- The results ---- */

static void merge(const struct block *block, const void *result) {
    struct workspace *ws = (struct workspace *)block->scratch;
    const struct partial *partial = result;
    const int64_t depth = block->plan->value_depth;
    for (int32_t row = 0; row < block->count; row++) {
        double *sums = ws->sums + row * ws->sum_pitch;
        const real *own = partial->sums + row * ws->sum_pitch;
        if (!ws->merged) {
            ws->max[row] = -INFINITY;
            ws->total[row] = 0;
            memset(sums, 0, (size_t)depth * sizeof *sums);
        }
        if (partial->total[row] == 0)
            continue;
        const struct rescale by = merge_chunk(&ws->max[row], &ws->total[row], partial->max[row],
                                              partial->total[row], block->exp2_scale);
#pragma omp simd
        for (int64_t d = 0; d < depth; d++)
            sums[d] = sums[d] * by.earlier + own[d] * by.own;
    }
    ws->merged = true;
}

static bool finish(const struct block *block, void *result) {
    const struct workspace *ws = (struct workspace *)block->scratch;
    struct partial *partial = result;
    const int64_t depth = block->plan->value_depth;
    const int64_t pitch = ws->sum_pitch;
    const vreal v_scale = splat((real)block->plan->v_scale);
    for (int32_t row = 0; row < block->count && ws->merged; row++) {
        const double *merged = ws->sums + row * pitch;
        partial->max[row] = (real)ws->max[row];
        partial->total[row] = (real)ws->total[row];
#pragma omp simd
        for (int64_t d = 0; d < depth; d++)
            partial->sums[row * pitch + d] = (real)merged[d];
    }
    close_rows(block, 0, block->count, partial->max, partial->total);
    vreal zeros = splat(0); /* becomes NaN if a result is not finite */
    for (int32_t row = 0; row < block->count; row++) {
        real *sums = partial->sums + row * pitch;
        const vreal total = splat(partial->total[row]);
        for (int64_t d = 0; d < depth; d += LANES) {
            const vreal mean =
                result_of(load_as_reals(REAL_TYPE, (char *)(sums + d), depth - d), total, v_scale);
            zeros += mean * 0;
            store(sums + d, mean);
        }
    }
    if (sum_of_lanes(zeros) != 0)
        for (int32_t row = 0; row < block->count; row++)
            recompute_row(block, row, partial->sums + row * pitch);
    write_rows(block, 0, block->count, partial->sums, pitch, ws->spare);
    return true;
}

const struct kernel FOR_KERNEL(decode) = {.block_rows = MAX_DECODE_BLOCK,
                                          .row_multiple = 1,
                                          .chunk_keys = CHUNK_KEYS,
                                          .workspace_bytes = workspace_bytes,
                                          .partial_bytes = partial_bytes,
                                          .start = start,
                                          .attend = attend,
                                          .merge = merge,
                                          .finish = finish};
