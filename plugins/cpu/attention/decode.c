/* Attention for a few query rows, as in decoding, where reading K and V once takes most of the
 * time.
 *
 * A chunk's keys are first listed as runs, without those that the mask hides from every row or
 * whose page is not in the pool. The scores of what is left lie side by side. They fit in the
 * cache, so a chunk's softmax need not be online. Lanes lie along whichever axis of K or V is
 * contiguous. */
#include "recompute.h"
#include "softmax.h"

#include "decode_products.h"

#include <stdlib.h>

enum { CHUNK_KEYS = 1024, SCORE_PITCH = CHUNK_KEYS + SPAN / 2 * LANES + LINE_BYTES / REAL_BYTES };
enum { MASK_KEYS = 32 }; /* the mask can drop keys in groups of so many */
enum { AHEAD_BYTES = 8 << 10, FAR_BYTES = 32 << 10 };
enum { MOST_AHEAD = 256 }; /* lines */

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

static int64_t sum_pitch(const opdock_attention_plan *plan) {
    return round_up(plan->value_depth, (int64_t)SPAN / 2 * LANES) + SPAN / 2 * LANES;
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

/* ---- The keys of a chunk ---- */

static void add_runs(const struct block *block, struct workspace *ws, int64_t first, int64_t end) {
    while (first < end) {
        const struct run run = run_at(block, first, end);
        first += run.count;
        if (!run.hidden) {
            *ws->runs_end++ = run;
            ws->keys += run.count;
        }
    }
}

static void find_runs(const struct block *block, struct workspace *ws, opdock_key_range chunk) {
    const int64_t keys = chunk.end - chunk.first;
    const enum cover whole = keys ? cover_of(block, 0, block->count, chunk.first, keys) : HIDDEN;
    int64_t shown = chunk.first; /* the first key after the last hidden group */
    ws->runs_end = ws->runs;
    ws->keys = 0;
    ws->biased = false;
    for (int64_t first = chunk.first; first < chunk.end && whole == MIXED; first += MASK_KEYS) {
        const int64_t count = least_of(MASK_KEYS, chunk.end - first);
        const enum cover cover =
            count == keys ? whole : cover_of(block, 0, block->count, first, count);
        ws->biased |= cover == MIXED;
        if (cover == HIDDEN) {
            add_runs(block, ws, shown, first);
            shown = first + count;
        }
    }
    if (whole != HIDDEN)
        add_runs(block, ws, shown, chunk.end);
}

/* How many steps of a product read so many bytes of K or V. */
static int64_t steps_in(int64_t bytes, const opdock_attention_plan *plan, int which) {
    const int size = opdock_type_size(cache_of(plan, which)->arg->type);
    return least_of(divide_up(bytes, RUN * features_of(plan, which) * size), MOST_AHEAD / RUN - 1);
}

/* Repeats the last of `count` lines up to a multiple of SIDE. Returns the list's new end. */
INLINE const char **pad_list(const char **end, int64_t count) {
    for (; count % SIDE; count++, end++)
        *end = end[-1];
    return end;
}

/* Lists the address of each key in K and then in V, and then of the keys of K that come next. */
static void list_keys(const struct block *block, struct workspace *ws) {
    const opdock_attention_plan *plan = block->plan;
    const struct run *last = ws->runs_end - 1;
    const int64_t ahead = (divide_up(steps_in(AHEAD_BYTES, plan, V), block->heads) + 2) * RUN;
    const char **to = ws->lines;
    for (int which = 0; which < CACHES; which++) {
        const int64_t step = cache_of(plan, which)->row;
        for (const struct run *run = ws->runs; run <= last; to += run->count, run++)
            list_lines(to, (uintptr_t)run->at[which], step, run->count);
        to = pad_list(to, ws->keys);
    }
    int64_t next = last->first + last->count;
    for (int64_t listed = 0; listed < ahead;) {
        struct run run = {.count = ahead - listed};
        uintptr_t at = (uintptr_t)last->at[K] + (uintptr_t)(last->count * plan->k.row);
        if (plan->paged && next < block->span.end) {
            run = run_at(block, next, least_of(next + run.count, block->span.end));
            at = (uintptr_t)run.at[K];
        }
        list_lines(to + listed, at, plan->k.row, run.count);
        listed += run.count;
        next += run.count;
    }
    ws->listed = to + ahead - ws->lines;
}

/* Multiplies by a transposed K or V a run at a time, with a line for each feature. */
static void multiply_transposed(const struct block *block, const struct workspace *ws, int which,
                                struct product all) {
    const opdock_heads *cache = cache_of(block->plan, which);
    const int64_t features = features_of(block->plan, which);
    all.heads = 1;
    all.listed = round_up(features, SIDE) + RUN;
    all.dots = which == V;
    for (const struct run *run = ws->runs; run < ws->runs_end; run++) {
        const uintptr_t after = run + 1 < ws->runs_end ? (uintptr_t)run[1].at[which]
                                                       : (uintptr_t)run->at[which] +
                                                             (uintptr_t)(run->count * cache->row);
        struct product own = all;
        own.ahead = least_of(round_up(divide_up(AHEAD_BYTES, run->count * cache->row), SIDE), RUN);
        own.b = (struct lines){ws->features, features, run->count, cache->row, cache->arg->type};
        for (int64_t head = 0; head < block->heads; head++) {
            const uintptr_t at = (uintptr_t)(run->at[which] + head * cache->head);
            list_lines(ws->features, at, cache->column, features);
            list_lines(pad_list(ws->features + features, features),
                       head + 1 < block->heads ? at + (uintptr_t)cache->head : after, cache->column,
                       RUN);
            multiply(&own, ws->spare);
            own.to += own.rows * own.to_pitch;
            own.a += own.rows * own.a_pitch;
        }
        all.to += which == K ? run->count : 0;
        all.a += which == V ? run->count : 0;
        all.adds = which == V;
    }
}

static void multiply_cache(const struct block *block, const struct workspace *ws, int which,
                           struct product all) {
    const opdock_attention_plan *plan = block->plan;
    const opdock_heads *cache = cache_of(plan, which);
    const int64_t skipped = which * round_up(ws->keys, SIDE);
    all.rows = block->head_rows;
    if (is_transposed(cache) && features_of(plan, which) > 1) {
        multiply_transposed(block, ws, which, all);
        return;
    }
    all.b = (struct lines){ws->lines + skipped, ws->keys, features_of(plan, which), cache->column,
                           cache->arg->type};
    all.heads = block->heads;
    all.head_step = cache->head;
    all.listed = ws->listed - skipped;
    all.ahead = steps_in(AHEAD_BYTES, plan, which) * RUN;
    all.interleaved = all.heads > 1 && llabs(cache->head) < llabs(cache->row);
    if (all.interleaved)
        all.ahead += (all.heads - 1) * RUN;
    else if (plan->paged)
        all.turn = round_up(least_of(plan->page_size, CHUNK_KEYS), RUN);
    if (plan->paged)
        all.far_ahead = round_up(divide_up(steps_in(FAR_BYTES, plan, which), all.heads) * RUN,
                                 most_of(all.turn, RUN));
    all.dots = which == K;
    multiply(&all, ws->spare);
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
