/* For decode.c: lists the keys of a chunk that some row sees, and multiplies by them. */
#include <stdlib.h>

enum { MASK_KEYS = 32 }; /* the mask can drop keys in groups of so many */
/* How far ahead lines are prefetched, and how far ahead a page is first touched. */
enum { AHEAD_BYTES = 8 << 10, FAR_BYTES = 32 << 10 };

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

/* A processor without AVX-512 reads a page's heads faster side by side. That repays listing them
 * only where main memory is the limit: for wide elements, and more than L3 is likely to hold. */
static bool gains_by_streams(const opdock_attention_plan *plan, const struct lines *lines) {
    enum { CACHED_BYTES = 8 << 20 };
    const int size = opdock_type_size(lines->type);
    const double keys = (double)plan->batches * (double)plan->key_heads * (double)plan->keys;
    return keys * (double)(lines->length * size) > CACHED_BYTES && size >= 4 && plan->paged &&
           VEC_BYTES < 64;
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
    all.interleaved =
        all.heads > 1 && (llabs(cache->head) < llabs(cache->row) || gains_by_streams(plan, &all.b));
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
