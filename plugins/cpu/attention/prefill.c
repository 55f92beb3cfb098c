/* Attention for many query rows, as in prefill, with an online softmax over tiles of keys.
 *
 * Each lane of a vector is a query row, and a panel is a few such vectors. So the scores are
 * computed transposed, as K Q^T, and so is the output, as V^T times the weights. No step of the
 * softmax crosses lanes, and K and V are only ever the left side of a product, which vector code
 * reads in place at any strides. A block's panels share the staged copies of K and V that halves
 * need.
 *
 * MATMUL_HEADER supplies the product, and defines a word: one number, or a pair of bf16. The sums
 * of a long row move to f64 every RUN_KEYS keys, so that rounding error does not grow with the
 * keys. */
#include "recompute.h"

#include MATMUL_HEADER

enum { PANEL_ROWS = MAX_VECTORS * LANES };
enum { RUN_KEYS = PER_WORD == 1 ? 1024 : 16384 }; /* a bf16 result tolerates longer runs */

/* Each array of a panel has a line of `vectors` vectors for each word, key or feature. */
struct panel {
    int32_t first, vectors;
    int64_t visible; /* how many keys its last row sees */
    real *queries, *sums;
    double *accumulators; /* of earlier runs, in lines indexed by ROW_MAX, TOTAL and SUMS */
    bool finite;          /* all of its results are finite */
    vreal max[MAX_VECTORS], total[MAX_VECTORS];
};

struct workspace {
    struct panel panels[PANELS];
    real *scores, *biases, *staged_keys, *staged_values;
    real *lines; /* a panel's rows, not transposed */
    real *spare;
};

struct tile {
    int64_t first, count;
    struct matrix keys, values;
};

static int64_t line_pitch(const opdock_attention_plan *plan) {
    return round_up(plan->depth > plan->value_depth ? plan->depth : plan->value_depth, LANES);
}

static uintptr_t place_workspace(struct workspace *ws, const opdock_attention_plan *plan,
                                 uintptr_t scratch) {
    for (struct panel *panel = ws->panels; panel < ws->panels + PANELS; panel++) {
        panel->queries = alloc_reals(&scratch, round_up(plan->depth, LANES) * PANEL_ROWS);
        panel->sums = alloc_reals(&scratch, round_up(plan->value_depth, PRODUCT_ROWS) * PANEL_ROWS);
        panel->accumulators = alloc_doubles(
            &scratch, plan->keys > RUN_KEYS ? (SUMS + plan->value_depth) * PANEL_ROWS : 0);
    }
    ws->scores = alloc_reals(&scratch, (int64_t)TILE_KEYS * PANEL_ROWS);
    ws->biases = alloc_reals(&scratch, (int64_t)TILE_KEYS * PANEL_ROWS);
    ws->staged_keys = alloc_reals(&scratch, TILE_KEYS * round_up(plan->depth, LANES));
    ws->staged_values = alloc_reals(&scratch, TILE_KEYS * round_up(plan->value_depth, LANES));
    ws->lines = alloc_reals(&scratch, line_pitch(plan) * PANEL_ROWS);
    ws->spare = alloc_reals(&scratch, line_pitch(plan) + (int64_t)2 * TILE_KEYS * PANEL_ROWS);
    return scratch;
}

static int64_t workspace_bytes(const opdock_attention_plan *plan) {
    struct workspace ws;
    return (int64_t)place_workspace(&ws, plan, 0);
}

/* Loads the tile's part of the mask into `biases`. Returns false if it masks out the whole tile. */
static bool read_mask(const struct block *block, const struct workspace *ws,
                      const struct panel *panel, const struct tile *tile) {
    const opdock_heads mask = block->plan->mask;
    const int64_t size = opdock_type_size(mask.arg->type);
    const int64_t width = (int64_t)panel->vectors * LANES;
    FOR_ISA(transpose)
    (&(struct transpose_args){.to = (char *)ws->spare,
                              .pitch = width * size,
                              .from = block->mask + tile->first * mask.column,
                              .offsets = block->mask_offsets + panel->first,
                              .row_stride = mask.column,
                              .unit = size,
                              .rows = tile->count,
                              .columns = width,
                              .ahead = TILE_KEYS * mask.column});
    read_biases(ws->biases, mask.arg->type, ws->spare, tile->count * width);
    vbits others = {0};
    for (int64_t i = 0; i < tile->count * width; i += LANES)
        others |= (vbits)load(ws->biases + i) ^ (vbits)splat(MASKED);
    bool any = false;
    for (int i = 0; i < LANES; i++)
        any |= others[i] != 0;
    return any;
}

INLINE void mask_scores(const struct block *block, const struct workspace *ws,
                        const struct panel *panel, const struct tile *tile, int vectors) {
    /* Each row's visible keys, counted from the tile's first; may be negative. */
    real visible[PANEL_ROWS];
    for (int i = 0; i < vectors * LANES; i++)
        visible[i] = (real)(block->visible[panel->first + i] - tile->first);
    const vreal score_scale = splat((real)block->score_scale);
    const real *biases = block->mask ? ws->biases : NULL;
    real *scores = ws->scores;
    for (int64_t key = 0; key < tile->count; key++) {
        EACH (j, vectors) {
            const int64_t at = (key * vectors + j) * LANES;
            const vreal scaled = load(scores + at) * score_scale;
            store(scores + at,
                  where(splat((real)key), OPDOCK_LT, load(visible + j * LANES),
                        biases ? biased(scaled, load(biases + at)) : scaled, splat(MASKED)));
        }
    }
}

/* One step of the online softmax. It turns scores into words of weights in place, updates the
 * running maximum and total, and sets `rescale` to the factor for the old sums. */
INLINE void online_softmax(real *scores, int64_t keys, real exp2_scale, struct panel *panel,
                           vreal *rescale, int vectors) {
    const int64_t width = (int64_t)vectors * LANES;
    vreal offsets[MAX_VECTORS];
    vreal totals[MAX_VECTORS];
    EACH (j, vectors)
        offsets[j] = panel->max[j];
    for (const real *line = scores; line < scores + keys * width; line += width)
        EACH (j, vectors)
            offsets[j] = max_of(load(line + j * LANES), offsets[j]);
    EACH (j, vectors) {
        const vreal old_max = panel->max[j];
        panel->max[j] = offsets[j];
        offsets[j] = softmax_offset(offsets[j]);
        rescale[j] = power_of_two((old_max - offsets[j]) * exp2_scale, false);
        totals[j] = splat(0);
        if (keys % PER_WORD)
            store(scores + keys * width + j * LANES, splat(MASKED));
    }
    for (int64_t key = 0; key < keys; key += PER_WORD) {
        EACH (j, vectors) {
            vreal exponents[PER_WORD];
            EACH (i, PER_WORD)
                exponents[i] =
                    (load(scores + (key + i) * width + j * LANES) - offsets[j]) * exp2_scale;
            store(scores + key / PER_WORD * width + j * LANES, softmax_word(exponents, &totals[j]));
        }
    }
    EACH (j, vectors)
        panel->total[j] = vec_fma(panel->total[j], rescale[j], totals[j]);
}

INLINE void attend_sized(const struct block *block, const struct workspace *ws, struct panel *panel,
                         const struct tile *tile, int vectors) {
    vreal rescale[MAX_VECTORS];
    multiply(ws->scores, tile->keys, panel->queries, NULL, vectors);
    if (block->mask || block->score_scale != 1 ||
        block->visible[panel->first] < tile->first + tile->count)
        mask_scores(block, ws, panel, tile, vectors);
    online_softmax(ws->scores, tile->count, (real)block->exp2_scale, panel, rescale, vectors);
    multiply(panel->sums, tile->values, ws->scores, rescale, vectors);
}

static void attend(const struct block *block, const struct workspace *ws, struct panel *panel,
                   struct tile tile) {
    tile.count = tile.keys.rows = least_of(tile.count, panel->visible - tile.first);
    tile.values.depth = (tile.count + PER_WORD - 1) / PER_WORD;
    if (tile.count <= 0 || (block->mask && !read_mask(block, ws, panel, &tile)))
        return;
    if (panel->vectors == MAX_VECTORS)
        attend_sized(block, ws, panel, &tile, MAX_VECTORS);
    else if (panel->vectors > 2)
        attend_sized(block, ws, panel, &tile, MAX_VECTORS - 1);
    else if (panel->vectors == 2)
        attend_sized(block, ws, panel, &tile, 2);
    else
        attend_sized(block, ws, panel, &tile, 1);
}

/* `from` has `columns` lines of `rows` words. */
static void transpose_words(real *to, int64_t to_pitch, const real *from, int64_t pitch,
                            int64_t rows, int64_t columns) {
    int64_t offsets[PANEL_ROWS];
    for (int i = 0; i < PANEL_ROWS; i++)
        offsets[i] = i * pitch * REAL_BYTES;
    for (int64_t done = 0; done < columns; done += PANEL_ROWS) {
        FOR_ISA(transpose)
        (&(struct transpose_args){.to = (char *)(to + done),
                                  .pitch = to_pitch * REAL_BYTES,
                                  .from = (const char *)(from + done * pitch),
                                  .offsets = offsets,
                                  .row_stride = REAL_BYTES,
                                  .unit = REAL_BYTES,
                                  .rows = rows,
                                  .columns = least_of(PANEL_ROWS, columns - done)});
    }
}

static bool start_panel(const struct block *block, const struct workspace *ws, struct panel *panel,
                        int32_t first) {
    const opdock_attention_plan *plan = block->plan;
    const int32_t needed = (block->count - first + LANES - 1) / LANES;
    panel->first = first;
    panel->vectors = needed < MAX_VECTORS ? needed : MAX_VECTORS;
    const int32_t width = panel->vectors * LANES;
    panel->visible = block->visible[first + width - 1];
    for (int j = 0; j < panel->vectors; j++) {
        panel->max[j] = splat(MASKED);
        panel->total[j] = splat(0);
    }
    memset(panel->sums, 0,
           (size_t)(round_up(plan->value_depth, PRODUCT_ROWS) * width * REAL_BYTES));
    const int64_t pitch = line_pitch(plan);
    for (int32_t i = 0; i < width; i++)
        if (!read_query(ws->lines + i * pitch, block, first + i))
            return false;
    transpose_words(panel->queries, width, ws->lines, pitch,
                    (plan->depth + PER_WORD - 1) / PER_WORD, width);
    return true;
}

/* Adds a run's sums and totals to the f64 accumulators, and clears them. */
static void accumulate_run(const struct block *block, struct panel *panel, bool first_run) {
    const int64_t width = (int64_t)panel->vectors * LANES;
    const int64_t depth = block->plan->value_depth;
    double *maxima = panel->accumulators + ROW_MAX * width;
    double *totals = panel->accumulators + TOTAL * width;
    double rescale[PANEL_ROWS];
    if (first_run)
        memset(panel->accumulators, 0, (size_t)((SUMS + depth) * width) * sizeof(double));
    for (int64_t i = 0; i < width; i++) {
        const double max = panel->max[i / LANES][i % LANES];
        rescale[i] =
            first_run || max == maxima[i] ? 1 : exp2((maxima[i] - max) * block->exp2_scale);
        maxima[i] = max;
        totals[i] = totals[i] * rescale[i] + panel->total[i / LANES][i % LANES];
    }
    memset(panel->total, 0, sizeof panel->total);
    for (int64_t d = 0; d < depth; d++) {
        double *to = panel->accumulators + (SUMS + d) * width;
        real *from = panel->sums + d * width;
#pragma omp simd
        for (int64_t i = 0; i < width; i++) {
            to[i] = to[i] * rescale[i] + from[i];
            from[i] = 0;
        }
    }
}

/* After the last run, moves the f64 accumulators back into the panel's sums and totals. */
static void finish_runs(const struct block *block, struct panel *panel) {
    const int64_t width = (int64_t)panel->vectors * LANES;
    accumulate_run(block, panel, false);
    for (int64_t i = 0; i < width; i++)
        panel->total[i / LANES][i % LANES] = (real)panel->accumulators[TOTAL * width + i];
#pragma omp simd
    for (int64_t i = 0; i < block->plan->value_depth * width; i++)
        panel->sums[i] = (real)panel->accumulators[SUMS * width + i];
}

/* Divides the sums by the totals. Returns false if the results are too small to be accurate. */
static bool finish_panel(const struct block *block, struct panel *panel) {
    vreal zeros = splat(0); /* becomes NaN if a result is not finite */
    vreal largest = splat(0);
    vreal totals = splat(0);
    real *at = panel->sums;
    for (int64_t d = 0; d < block->plan->value_depth; d++) {
        for (int j = 0; j < panel->vectors; j++, at += LANES) {
            const vreal total = panel->total[j];
            const vreal result = where(total, OPDOCK_EQ, splat(0), total, load(at) / total);
            largest = max_of(max_of(result, -result), largest);
            totals = max_of(total, totals);
            zeros = vec_fma(result, splat(0), zeros);
            store(at, result);
        }
    }
    panel->finite = !any_nonzero(zeros);
    bool attended = false;
    bool accurate = false;
    for (int i = 0; i < LANES; i++) {
        attended |= totals[i] != 0;
        accurate |= is_accurate(largest[i]);
    }
    return accurate || !attended;
}

static void write_panel(const struct block *block, const struct workspace *ws,
                        const struct panel *panel) {
    const int64_t pitch = line_pitch(block->plan);
    const int32_t width = panel->vectors * LANES;
    transpose_words(ws->lines, pitch, panel->sums, width, width, block->plan->value_depth);
    for (int32_t i = 0; i < width && panel->first + i < block->count; i++) {
        if (!panel->finite)
            recompute_row(block, panel->first + i, ws->lines + i * pitch);
        write_row(block, panel->first + i, ws->lines + i * pitch, ws->spare);
    }
}

static bool run(const struct block *block) {
    const opdock_type type = block->plan->type;
    const int64_t panels = least_of(divide_up(block->count, PANEL_ROWS), PANELS);
    const int64_t keys =
        least_of(round_up(block->visible[block->count - 1], PER_WORD), block->valid);
    struct workspace ws = {0};
    place_workspace(&ws, block->plan, (uintptr_t)block->scratch);
    for (int i = 0; i < panels; i++)
        if (!start_panel(block, &ws, &ws.panels[i], i * PANEL_ROWS))
            return false;
    start_products();
    for (int64_t first = 0; first < keys; first += TILE_KEYS) {
        const int64_t count = least_of(TILE_KEYS, keys - first);
        const struct tile tile = {first, count,
                                  as_words(ws.staged_keys, type, keys_of(block, first, count)),
                                  as_words(ws.staged_values, type, values_of(block, first, count))};
        for (int i = 0; i < panels; i++) {
            if (first && first % RUN_KEYS == 0)
                accumulate_run(block, &ws.panels[i], first == RUN_KEYS);
            attend(block, &ws, &ws.panels[i], tile);
        }
    }
    end_products();
    for (int i = 0; i < panels && keys > RUN_KEYS; i++)
        finish_runs(block, &ws.panels[i]);
    for (int i = 0; i < panels; i++)
        if (!finish_panel(block, &ws.panels[i]))
            return false;
    for (int i = 0; i < panels; i++)
        write_panel(block, &ws, &ws.panels[i]);
    return true;
}

_Static_assert(MAX_BLOCK_ROWS / PANEL_ROWS >= PANELS, "a block must hold its panels");
const struct prefill_kernel FOR_KERNEL(prefill) = {PANELS * PANEL_ROWS, workspace_bytes, run};
