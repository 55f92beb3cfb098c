/* Attention for many query rows, as in prefill, with an online softmax over tiles of keys.
 *
 * Each lane of a vector is a query row, and a panel is a few such vectors. So the scores are
 * computed transposed, as K Q^T, and so is the output, as V^T times the weights. No step of the
 * softmax crosses lanes, and K and V are only ever the left side of a product, which vector code
 * reads in place at any strides. A tile that the product cannot read so, for its dtype or its
 * pages, is first copied, once for all of the block's panels. A tile that no row sees is never
 * read.
 *
 * MATMUL_HEADER supplies the product, and defines a word: one number, or a pair of bf16. */
#include "prefill.h"

#include "prefill_rows.h"
#include "prefill_tiles.h"

INLINE uintptr_t place_workspace(struct workspace *ws, const opdock_attention_plan *plan,
                                 int64_t rows, uintptr_t scratch) {
    (void)ALLOC(&scratch, struct workspace, 1);
    ws->panels_end = ws->panels + divide_up(rows, PANEL_ROWS);
    for (struct panel *panel = ws->panels; panel < ws->panels_end; panel++) {
        panel->first = (int32_t)(panel - ws->panels) * PANEL_ROWS;
        panel->vectors = (int32_t)least_of(divide_up(rows - panel->first, LANES), MAX_VECTORS);
        panel->queries = ALLOC(&scratch, real, word_pitch(plan->depth) * width_of(panel));
    }
    ws->row_pitch = round_up(most_of(plan->depth, plan->value_depth), LANES);
    ws->rows = ALLOC(&scratch, real, LANES * ws->row_pitch);
    ws->scores = ALLOC(&scratch, real, (int64_t)TILE_KEYS * PANEL_ROWS);
    ws->biases = ALLOC(&scratch, real, (int64_t)TILE_KEYS * PANEL_ROWS);
    ws->spare = ALLOC(&scratch, real, ws->row_pitch + (int64_t)2 * TILE_KEYS * PANEL_ROWS);
    for (int which = 0; which < CACHES; which++) {
        const int64_t features = round_up(features_of(plan, which), LANES);
        ws->gathered[which] = ALLOC(&scratch, real, (TILE_KEYS + LANES) * features);
        ws->paired[which] = ALLOC(&scratch, real, PER_WORD > 1 ? TILE_KEYS * features : 0);
    }
    for (struct panel *panel = ws->panels; panel < ws->panels_end; panel++)
        panel->merged = ALLOC(&scratch, double, (SUMS + plan->value_depth) * width_of(panel));
    return scratch;
}

static int64_t workspace_bytes(const opdock_attention_plan *plan, int64_t rows) {
    struct workspace ws;
    return (int64_t)place_workspace(&ws, plan, rows, 0);
}

static int64_t partial_bytes(const opdock_attention_plan *plan, int64_t rows) {
    return round_up(partial_lines(plan) * round_up(rows, LANES) * REAL_BYTES, LINE_BYTES);
}

/* Where a panel's lines start in a partial result. */
INLINE int64_t partial_offset(const struct block *block, const struct panel *panel) {
    return panel->first * partial_lines(block->plan);
}

static bool start(const struct block *block) {
    struct workspace *ws = (struct workspace *)block->scratch;
    place_workspace(ws, block->plan, block->count, (uintptr_t)block->scratch);
    ws->merged = false;
    for (struct panel *panel = ws->panels; panel < ws->panels_end; panel++) {
        const opdock_key_range top = block->visible[panel->first];
        const opdock_key_range bottom = block->visible[panel->first + width_of(panel) - 1];
        panel->some_see = (opdock_key_range){top.first, bottom.end};
        panel->all_see = (opdock_key_range){bottom.first, top.end};
        if (block->span.first < block->span.end && !read_queries(block, ws, panel))
            return false;
    }
    return takes_scale(block->plan->scale);
}

/* Loads the tile's part of the mask into `biases`. */
static void read_mask(const struct block *block, const struct workspace *ws,
                      const struct panel *panel, opdock_key_range keys) {
    const opdock_heads mask = block->plan->mask;
    const int64_t size = opdock_type_size(mask.arg->type);
    FOR_ISA(transpose)
    (&(struct transpose_args){.to = (char *)ws->spare,
                              .pitch = width_of(panel) * size,
                              .from = block->mask + keys.first * mask.column,
                              .offsets = block->mask_offsets + panel->first,
                              .row_stride = mask.column,
                              .unit = size,
                              .rows = keys.end - keys.first,
                              .columns = width_of(panel),
                              .ahead = (int64_t)2 * TILE_KEYS * mask.column});
    read_biases(ws->biases, mask.arg->type, ws->spare, (keys.end - keys.first) * width_of(panel));
}

/* Scales the scores, and adds the biases unless they are NULL. */
INLINE void bias_scores(real *scores, const real *biases, int64_t count, real score_scale) {
    for (int64_t at = 0; at < count; at += LANES) {
        const vreal scaled = load(scores + at) * score_scale;
        store(scores + at, biases ? biased(scaled, load(biases + at)) : scaled);
    }
}

/* Masks the scores that `causal` and `window` hide. */
static void hide_scores(const struct block *block, const struct panel *panel, real *scores,
                        opdock_key_range keys) {
    const int64_t width = width_of(panel);
    for (int64_t row = 0; row < width; row += LANES) {
        const opdock_key_range *visible = block->visible + panel->first + row;
        real firsts[LANES]; /* both are counted from the tile's first key */
        real ends[LANES];
#pragma omp simd
        for (int i = 0; i < LANES; i++) {
            firsts[i] = (real)(visible[i].first - keys.first);
            ends[i] = (real)(visible[i].end - keys.first);
        }
        const vreal first = load(firsts);
        const vreal end = load(ends);
        vreal place = splat(0);
        real *at = scores + row;
        for (int64_t key = keys.first; key < keys.end; key++, at += width, place += 1)
            store(at, where(first, OPDOCK_LE, place,
                            where(place, OPDOCK_LT, end, load(at), splat(MASKED)), splat(MASKED)));
    }
}

static void mask_scores(const struct block *block, const struct workspace *ws,
                        const struct panel *panel, opdock_key_range keys, enum cover cover) {
    const int64_t count = (keys.end - keys.first) * width_of(panel);
    if (block->plan->softcap != 0)
        cap_scores(ws->scores, count, (real)block->cap_scale);
    if (cover == MIXED) {
        read_mask(block, ws, panel, keys);
        bias_scores(ws->scores, ws->biases, count, (real)block->score_scale);
    } else if (block->score_scale != 1) {
        bias_scores(ws->scores, NULL, count, (real)block->score_scale);
    }
    if (keys.first < panel->all_see.first || keys.end > panel->all_see.end)
        hide_scores(block, panel, ws->scores, keys);
}

/* One step of the online softmax. It turns scores into words of weights in place, updates the
 * running maximum and total, and sets `rescale` to the factor for the old sums. */
INLINE void online_softmax(real *scores, int64_t keys, real exp2_scale, real *partial,
                           vreal *rescale, int vectors) {
    const int64_t width = (int64_t)vectors * LANES;
    real *maxima = partial + ROW_MAX * width;
    real *all_totals = partial + TOTAL * width;
    vreal offsets[MAX_VECTORS];
    vreal totals[MAX_VECTORS];
    EACH (j, vectors)
        offsets[j] = load(maxima + j * LANES);
    for (const real *line = scores; line < scores + keys * width; line += width)
        EACH (j, vectors)
            offsets[j] = max_of(load(line + j * LANES), offsets[j]);
    EACH (j, vectors) {
        const vreal old_max = load(maxima + j * LANES);
        store(maxima + j * LANES, offsets[j]);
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
        store(all_totals + j * LANES, vec_fma(load(all_totals + j * LANES), rescale[j], totals[j]));
}

INLINE void attend_sized(const struct block *block, struct workspace *ws, struct panel *panel,
                         const struct tile *tile, const struct matrix *operands, int vectors) {
    const opdock_key_range keys = {tile->first,
                                   least_of(tile->first + tile->count, panel->some_see.end)};
    struct matrix k = operands[K];
    struct matrix v = operands[V];
    vreal rescale[MAX_VECTORS];
    k.rows = keys.end - keys.first;
    v.depth = divide_up(k.rows, PER_WORD);
    multiply(ws->scores, k, panel->queries, NULL, vectors, &ws->ahead);
    mask_scores(block, ws, panel, keys, tile->covers[panel - ws->panels]);
    online_softmax(ws->scores, k.rows, (real)block->exp2_scale, panel->partial, rescale, vectors);
    multiply(panel->partial + (int64_t)SUMS * vectors * LANES, v, ws->scores,
             panel->has_sums ? rescale : NULL, vectors, &ws->ahead);
    panel->has_sums = true;
}

__attribute__((noinline)) static void attend_tile(const struct block *block, struct workspace *ws,
                                                  const struct tile *tile) {
    const struct matrix operands[] = {operand_of(block, ws, tile, K),
                                      operand_of(block, ws, tile, V)};
    for (struct panel *panel = ws->panels; panel < ws->panels_end; panel++) {
        if (tile->covers[panel - ws->panels] == HIDDEN)
            continue;
        if (panel->vectors == MAX_VECTORS)
            attend_sized(block, ws, panel, tile, operands, MAX_VECTORS);
        else if (panel->vectors > 2)
            attend_sized(block, ws, panel, tile, operands, MAX_VECTORS - 1);
        else if (panel->vectors == 2)
            attend_sized(block, ws, panel, tile, operands, 2);
        else
            attend_sized(block, ws, panel, tile, operands, 1);
    }
}

static void attend(const struct block *block, opdock_key_range chunk, void *partial) {
    struct workspace *ws = (struct workspace *)block->scratch;
    struct tile *tile = ws->tiles;
    for (struct panel *panel = ws->panels; panel < ws->panels_end; panel++) {
        panel->partial = (real *)partial + partial_offset(block, panel);
        panel->has_sums = false;
        for (int64_t i = 0; i < width_of(panel); i += LANES) {
            store(panel->partial + ROW_MAX * width_of(panel) + i, splat(MASKED));
            store(panel->partial + TOTAL * width_of(panel) + i, splat(0));
        }
    }
    start_products();
    find_tile(block, ws, tile, chunk.first, chunk.end);
    while (tile->count) {
        struct tile *next = ws->tiles + (tile == ws->tiles);
        find_tile(block, ws, next, tile->first + tile->count, chunk.end);
        start_prefetching(block->plan, ws, tile, next);
        attend_tile(block, ws, tile);
        tile = next;
    }
    end_products();
}

static void merge(const struct block *block, const void *partial) {
    struct workspace *ws = (struct workspace *)block->scratch;
    for (const struct panel *panel = ws->panels; panel < ws->panels_end; panel++)
        merge_panel(block, panel, (const real *)partial + partial_offset(block, panel),
                    !ws->merged);
    ws->merged = true;
}

static bool finish(const struct block *block, void *partial) {
    const struct workspace *ws = (struct workspace *)block->scratch;
    for (const struct panel *panel = ws->panels; panel < ws->panels_end; panel++)
        if (!write_panel(block, ws, panel, (real *)partial + partial_offset(block, panel)))
            return false;
    return true;
}

_Static_assert(FEWEST_ROWS <= (int)MAX_DECODE_BLOCK, "decode must take what has fewer rows");
_Static_assert(MAX_BLOCK_ROWS / PANEL_ROWS >= PANELS, "a block must hold its panels");
const struct kernel FOR_KERNEL(prefill) = {
    .block_rows = PANELS * PANEL_ROWS,
    .fewest_rows = FEWEST_ROWS,
    .row_multiple = LANES,
    .chunk_keys = PER_WORD == 1 ? 1024 : 16384, /* a bf16 result tolerates longer sums */
    .workspace_bytes = workspace_bytes,
    .partial_bytes = partial_bytes,
    .start = start,
    .attend = attend,
    .merge = merge,
    .finish = finish,
    .features = FEATURES,
    .permitted = PERMITTED};
