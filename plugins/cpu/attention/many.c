/* Attention for many rows, with an online softmax over tiles of keys.
 *
 * Each lane of a vector is a row, and a panel is a few vectors of them. So scores are computed
 * transposed, as K times the panel's queries, and so are the sums, as V' times the weights. No step
 * of the softmax crosses lanes, and K and V are only ever the left side of a product: vectors read
 * any layout of them where it lies. A block's panels share the staging that halves need.
 *
 * So that rounding does not grow with the keys, the sums of a long row move to f64 after each run
 * of them. */
#include "recompute.h"

#include WORDS_HEADER

enum { PANEL_ROWS = MOST_VECTORS * LANES };
enum { RUN_KEYS = PER_WORD == 1 ? 1024 : 16384 }; /* pairs give only bf16 */

/* Each array of a panel has a line of `vectors` vectors for each word, key or feature. */
struct panel {
    int32_t first, vectors;
    int64_t seen; /* keys, by its last row */
    real *queries, *sums;
    double *carried; /* of the runs before: lines by MOST, TOTAL and SUMS */
    bool finite;     /* all of its results are */
    vreal most[MOST_VECTORS], total[MOST_VECTORS];
};

struct desk {
    struct panel panels[PANELS];
    real *scores, *biases, *staged_keys, *staged_values;
    real *lines; /* a panel's rows as the tensors have them */
    real *spare;
};

struct tile {
    int64_t first, count;
    struct matrix keys, values;
};

static int64_t line_pitch(const opdock_attention_plan *plan) {
    return round_up(plan->depth > plan->value_depth ? plan->depth : plan->value_depth, LANES);
}

static uintptr_t place_desk(struct desk *desk, const opdock_attention_plan *plan, uintptr_t room) {
    for (struct panel *panel = desk->panels; panel < desk->panels + PANELS; panel++) {
        panel->queries = take_reals(&room, round_up(plan->depth, LANES) * PANEL_ROWS);
        panel->sums = take_reals(&room, round_up(plan->value_depth, PRODUCT_ROWS) * PANEL_ROWS);
        panel->carried = take_doubles(
            &room, plan->keys > RUN_KEYS ? (SUMS + plan->value_depth) * PANEL_ROWS : 0);
    }
    desk->scores = take_reals(&room, (int64_t)TILE_KEYS * PANEL_ROWS);
    desk->biases = take_reals(&room, (int64_t)TILE_KEYS * PANEL_ROWS);
    desk->staged_keys = take_reals(&room, TILE_KEYS * round_up(plan->depth, LANES));
    desk->staged_values = take_reals(&room, TILE_KEYS * round_up(plan->value_depth, LANES));
    desk->lines = take_reals(&room, line_pitch(plan) * PANEL_ROWS);
    desk->spare = take_reals(&room, line_pitch(plan) + (int64_t)2 * TILE_KEYS * PANEL_ROWS);
    return room;
}

static int64_t room_bytes(const opdock_attention_plan *plan) {
    struct desk desk;
    return (int64_t)place_desk(&desk, plan, 0);
}

/* Puts the tile's part of the mask in `biases`. False if that hides all of it. */
static bool read_mask(const struct block *block, const struct desk *desk, const struct panel *panel,
                      const struct tile *tile) {
    const opdock_heads mask = block->plan->mask;
    const int64_t size = opdock_type_size(mask.arg->type);
    const int64_t width = (int64_t)panel->vectors * LANES;
    FOR_ISA(turn)
    (&(struct turn){.to = (char *)desk->spare,
                    .pitch = width * size,
                    .from = block->mask + tile->first * mask.column,
                    .offsets = block->mask_offsets + panel->first,
                    .row_stride = mask.column,
                    .unit = size,
                    .rows = tile->count,
                    .columns = width,
                    .ahead = TILE_KEYS * mask.column});
    read_biases(desk->biases, mask.arg->type, desk->spare, tile->count * width);
    vbits others = {0};
    for (int64_t i = 0; i < tile->count * width; i += LANES)
        others |= (vbits)load(desk->biases + i) ^ (vbits)splat(HIDDEN);
    bool any = false;
    for (int i = 0; i < LANES; i++)
        any |= others[i] != 0;
    return any;
}

INLINE void mask_scores(const struct block *block, const struct desk *desk,
                        const struct panel *panel, const struct tile *tile, int vectors) {
    real seen[PANEL_ROWS]; /* within the tile, or less than 0 */
    for (int i = 0; i < vectors * LANES; i++)
        seen[i] = (real)(block->seen[panel->first + i] - tile->first);
    const vreal before = splat((real)block->before);
    const real *biases = block->mask ? desk->biases : NULL;
    real *scores = desk->scores;
    for (int64_t key = 0; key < tile->count; key++) {
        EACH (j, vectors) {
            const int64_t at = (key * vectors + j) * LANES;
            const vreal scaled = load(scores + at) * before;
            store(scores + at,
                  where(splat((real)key), OPDOCK_LT, load(seen + j * LANES),
                        biases ? biased(scaled, load(biases + at)) : scaled, splat(HIDDEN)));
        }
    }
}

/* Turns scores into words of weights, in place, and says how much of the old sums is kept. */
INLINE void weigh(real *scores, int64_t keys, real after, struct panel *panel, vreal *kept,
                  int vectors) {
    const int64_t width = (int64_t)vectors * LANES;
    vreal origins[MOST_VECTORS];
    vreal totals[MOST_VECTORS];
    EACH (j, vectors)
        origins[j] = panel->most[j];
    for (const real *line = scores; line < scores + keys * width; line += width)
        EACH (j, vectors)
            origins[j] = greater_of(load(line + j * LANES), origins[j]);
    EACH (j, vectors) {
        const vreal before = panel->most[j];
        panel->most[j] = origins[j];
        origins[j] = origin_for(origins[j]);
        kept[j] = power_of_two((before - origins[j]) * after, false);
        totals[j] = splat(0);
        if (keys % PER_WORD)
            store(scores + keys * width + j * LANES, splat(HIDDEN));
    }
    for (int64_t key = 0; key < keys; key += PER_WORD) {
        EACH (j, vectors) {
            vreal exponents[PER_WORD];
            EACH (i, PER_WORD)
                exponents[i] = (load(scores + (key + i) * width + j * LANES) - origins[j]) * after;
            store(scores + key / PER_WORD * width + j * LANES, weigh_word(exponents, &totals[j]));
        }
    }
    EACH (j, vectors)
        panel->total[j] = vec_fma(panel->total[j], kept[j], totals[j]);
}

INLINE void attend_sized(const struct block *block, const struct desk *desk, struct panel *panel,
                         const struct tile *tile, int vectors) {
    vreal kept[MOST_VECTORS];
    multiply(desk->scores, tile->keys, panel->queries, NULL, vectors);
    if (block->mask || block->before != 1 || block->seen[panel->first] < tile->first + tile->count)
        mask_scores(block, desk, panel, tile, vectors);
    weigh(desk->scores, tile->count, (real)block->after, panel, kept, vectors);
    multiply(panel->sums, tile->values, desk->scores, kept, vectors);
}

static void attend(const struct block *block, const struct desk *desk, struct panel *panel,
                   struct tile tile) {
    tile.count = tile.keys.rows = least_of(tile.count, panel->seen - tile.first);
    tile.values.depth = (tile.count + PER_WORD - 1) / PER_WORD;
    if (tile.count <= 0 || (block->mask && !read_mask(block, desk, panel, &tile)))
        return;
    if (panel->vectors == MOST_VECTORS)
        attend_sized(block, desk, panel, &tile, MOST_VECTORS);
    else if (panel->vectors > 2)
        attend_sized(block, desk, panel, &tile, MOST_VECTORS - 1);
    else if (panel->vectors == 2)
        attend_sized(block, desk, panel, &tile, 2);
    else
        attend_sized(block, desk, panel, &tile, 1);
}

/* `from` has `columns` lines of `rows` words. */
static void transpose(real *to, int64_t to_pitch, const real *from, int64_t pitch, int64_t rows,
                      int64_t columns) {
    int64_t offsets[PANEL_ROWS];
    for (int i = 0; i < PANEL_ROWS; i++)
        offsets[i] = i * pitch * REAL_BYTES;
    for (int64_t done = 0; done < columns; done += PANEL_ROWS) {
        FOR_ISA(turn)
        (&(struct turn){.to = (char *)(to + done),
                        .pitch = to_pitch * REAL_BYTES,
                        .from = (const char *)(from + done * pitch),
                        .offsets = offsets,
                        .row_stride = REAL_BYTES,
                        .unit = REAL_BYTES,
                        .rows = rows,
                        .columns = least_of(PANEL_ROWS, columns - done)});
    }
}

static bool start_panel(const struct block *block, const struct desk *desk, struct panel *panel,
                        int32_t first) {
    const opdock_attention_plan *plan = block->plan;
    const int32_t needed = (block->count - first + LANES - 1) / LANES;
    panel->first = first;
    panel->vectors = needed < MOST_VECTORS ? needed : MOST_VECTORS;
    const int32_t width = panel->vectors * LANES;
    panel->seen = block->seen[first + width - 1];
    for (int j = 0; j < panel->vectors; j++) {
        panel->most[j] = splat(HIDDEN);
        panel->total[j] = splat(0);
    }
    memset(panel->sums, 0,
           (size_t)(round_up(plan->value_depth, PRODUCT_ROWS) * width * REAL_BYTES));
    const int64_t pitch = line_pitch(plan);
    for (int32_t i = 0; i < width; i++)
        if (!read_query(desk->lines + i * pitch, block, first + i))
            return false;
    transpose(panel->queries, width, desk->lines, pitch, (plan->depth + PER_WORD - 1) / PER_WORD,
              width);
    return true;
}

/* Adds the sums and totals of a run to those that are carried, and clears them. */
static void carry(const struct block *block, struct panel *panel, bool first_run) {
    const int64_t width = (int64_t)panel->vectors * LANES;
    const int64_t depth = block->plan->value_depth;
    double *mosts = panel->carried + MOST * width;
    double *totals = panel->carried + TOTAL * width;
    double kept[PANEL_ROWS];
    if (first_run)
        memset(panel->carried, 0, (size_t)((SUMS + depth) * width) * sizeof(double));
    for (int64_t i = 0; i < width; i++) {
        const double most = panel->most[i / LANES][i % LANES];
        kept[i] = first_run || most == mosts[i] ? 1 : exp2((mosts[i] - most) * block->after);
        mosts[i] = most;
        totals[i] = totals[i] * kept[i] + panel->total[i / LANES][i % LANES];
    }
    memset(panel->total, 0, sizeof panel->total);
    for (int64_t d = 0; d < depth; d++) {
        double *to = panel->carried + (SUMS + d) * width;
        real *from = panel->sums + d * width;
#pragma omp simd
        for (int64_t i = 0; i < width; i++) {
            to[i] = to[i] * kept[i] + from[i];
            from[i] = 0;
        }
    }
}

/* After the last run, puts back what all of them gave. */
static void take_carried(const struct block *block, struct panel *panel) {
    const int64_t width = (int64_t)panel->vectors * LANES;
    carry(block, panel, false);
    for (int64_t i = 0; i < width; i++)
        panel->total[i / LANES][i % LANES] = (real)panel->carried[TOTAL * width + i];
#pragma omp simd
    for (int64_t i = 0; i < block->plan->value_depth * width; i++)
        panel->sums[i] = (real)panel->carried[SUMS * width + i];
}

/* Divides the sums by the totals. */
static bool finish_panel(const struct block *block, struct panel *panel) {
    vreal zeros = splat(0); /* unless a result is not finite */
    vreal largest = splat(0);
    vreal totals = splat(0);
    real *at = panel->sums;
    for (int64_t d = 0; d < block->plan->value_depth; d++) {
        for (int j = 0; j < panel->vectors; j++, at += LANES) {
            const vreal total = panel->total[j];
            const vreal result = where(total, OPDOCK_EQ, splat(0), total, load(at) / total);
            largest = greater_of(greater_of(result, -result), largest);
            totals = greater_of(total, totals);
            zeros = vec_fma(result, splat(0), zeros);
            store(at, result);
        }
    }
    panel->finite = !any_nonzero(zeros);
    bool attended = false;
    bool trusted = false;
    for (int i = 0; i < LANES; i++) {
        attended |= totals[i] != 0;
        trusted |= can_trust(largest[i]);
    }
    return trusted || !attended;
}

static void write_panel(const struct block *block, const struct desk *desk,
                        const struct panel *panel) {
    const int64_t pitch = line_pitch(block->plan);
    const int32_t width = panel->vectors * LANES;
    transpose(desk->lines, pitch, panel->sums, width, width, block->plan->value_depth);
    for (int32_t i = 0; i < width && panel->first + i < block->count; i++) {
        if (!panel->finite)
            recompute_row(block, panel->first + i, desk->lines + i * pitch);
        write_row(block, panel->first + i, desk->lines + i * pitch, desk->spare);
    }
}

static bool run(const struct block *block) {
    const opdock_type type = block->plan->type;
    const int64_t panels = least_of(divide_up(block->count, PANEL_ROWS), PANELS);
    const int64_t keys = least_of(round_up(block->seen[block->count - 1], PER_WORD), block->valid);
    struct desk desk = {0};
    place_desk(&desk, block->plan, (uintptr_t)block->room);
    for (int i = 0; i < panels; i++)
        if (!start_panel(block, &desk, &desk.panels[i], i * PANEL_ROWS))
            return false;
    start_products();
    for (int64_t first = 0; first < keys; first += TILE_KEYS) {
        const int64_t count = least_of(TILE_KEYS, keys - first);
        const struct tile tile = {
            first, count, as_words(desk.staged_keys, type, keys_of(block, first, count)),
            as_words(desk.staged_values, type, values_of(block, first, count))};
        for (int i = 0; i < panels; i++) {
            if (first && first % RUN_KEYS == 0)
                carry(block, &desk.panels[i], first == RUN_KEYS);
            attend(block, &desk, &desk.panels[i], tile);
        }
    }
    end_products();
    for (int i = 0; i < panels && keys > RUN_KEYS; i++)
        take_carried(block, &desk.panels[i]);
    for (int i = 0; i < panels; i++)
        if (!finish_panel(block, &desk.panels[i]))
            return false;
    for (int i = 0; i < panels; i++)
        write_panel(block, &desk, &desk.panels[i]);
    return true;
}

_Static_assert(MOST_BLOCK_ROWS / PANEL_ROWS >= PANELS, "a block must hold its panels");
const struct many_kernel FOR_KERNEL(many) = {PANELS * PANEL_ROWS, room_bytes, run};
