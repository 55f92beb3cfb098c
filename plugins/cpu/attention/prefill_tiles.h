/* For prefill.c: finds the tiles of keys that a block sees, and makes operands of them. */

/* Returns false if no panel sees a key of the tile. */
static bool find_covers(const struct block *block, const struct workspace *ws, struct tile *tile) {
    bool seen = false;
    for (const struct panel *panel = ws->panels; panel < ws->panels_end; panel++) {
        const int64_t first = most_of(tile->first, panel->some_see.first);
        const int64_t end = least_of(tile->first + tile->count, panel->some_see.end);
        const enum cover cover =
            first < end ? cover_of(block, panel->first, width_of(panel), first, end - first)
                        : HIDDEN;
        tile->covers[panel - ws->panels] = cover;
        seen |= cover != HIDDEN;
    }
    return seen;
}

/* Finds the first tile from key `first` on that some row sees, or leaves its count at 0. A tile
 * ends at a multiple of TILE_KEYS, or at a page that is not in the pool. */
static void find_tile(const struct block *block, const struct workspace *ws, struct tile *tile,
                      int64_t first, int64_t end) {
    do {
        const int64_t last = least_of(end, first - first % TILE_KEYS + TILE_KEYS);
        tile->first = first;
        tile->count = tile->run_count = 0;
        while (first < last) {
            const struct run run = run_at(block, first, last);
            first += run.count;
            if (run.hidden)
                break;
            EACH (which, CACHES)
                list_lines(tile->lines[which] + tile->count, (uintptr_t)run.at[which],
                           cache_of(block->plan, (int)which)->row, run.count);
            tile->runs[tile->run_count++] = run;
            tile->count += run.count;
        }
        if (find_covers(block, ws, tile))
            return;
    } while (first < end);
    tile->count = 0;
}

/* Spreads the prefetches of `next` over the products of `tile`. */
static void start_prefetching(const opdock_attention_plan *plan, struct workspace *ws,
                              const struct tile *tile, const struct tile *next) {
    const int64_t per_panel = tile->count * (plan->depth + plan->value_depth) / PER_WORD;
    int64_t words = 0;
    for (int64_t i = 0; i < ws->panels_end - ws->panels; i++)
        words += tile->covers[i] == HIDDEN ? 0 : per_panel;
    ws->ahead =
        (struct prefetcher){.keys = next->count, .pace = divide_up(next->count << 24, words)};
    for (int which = 0; which < CACHES && next->count; which++) {
        const opdock_heads *cache = cache_of(plan, which);
        const int64_t bytes = features_of(plan, which) * cache->column;
        const int64_t skew = (int64_t)((uintptr_t)next->lines[which][0] % LINE_BYTES);
        ws->ahead.lines[which] = next->lines[which];
        if (cache->column == opdock_type_size(cache->arg->type))
            ws->ahead.bytes[which] = cache->row == bytes ? bytes : bytes + skew;
    }
}

/* Copies a transposed tile into lines of its keys, one line for each feature. */
static void gather_transposed(real *to, int64_t pitch, const struct tile *tile,
                              const opdock_heads *cache, int64_t features, int which) {
    enum { AT_ONCE = 32 };
    const char *lines[AT_ONCE + SPARE_LINES];
    for (const struct run *run = tile->runs; run < tile->runs + tile->run_count; run++) {
        char *column = (char *)to + (run->first - tile->first) * OPERAND_BYTES;
        for (int64_t first = 0; first < features; first += AT_ONCE) {
            list_lines(lines, (uintptr_t)(run->at[which] + first * cache->column), cache->column,
                       AT_ONCE);
            read_words(column + first * pitch * REAL_BYTES, pitch,
                       &(struct lines){lines, least_of(AT_ONCE, features - first), run->count,
                                       cache->row, cache->arg->type});
        }
    }
}

/* Returns the tile's K or V in the product's dtype, with a row for each key. It is read in place if
 * it has that dtype, and is one run or the product can follow its keys from page to page. */
static struct matrix gather(const opdock_attention_plan *plan, real *stage, const struct tile *tile,
                            int which) {
    const opdock_heads *cache = cache_of(plan, which);
    const int64_t features = features_of(plan, which);
    struct matrix staged = {(char *)stage, tile->count, features, .step = OPERAND_BYTES};
    if (cache->arg->type == OPERAND_TYPE) {
        if (tile->run_count == 1)
            return (struct matrix){tile->runs->at[which], tile->count, features, cache->row,
                                   .step = cache->column};
        if (cache->column == OPERAND_BYTES && follows_keys(which, features))
            return (struct matrix){NULL, tile->count,   features,
                                   0,    OPERAND_BYTES, tile->lines[which]};
    }
    if (is_transposed(cache)) {
        const int64_t pitch = word_pitch(TILE_KEYS) + LANES; /* a run may end in a whole vector */
        gather_transposed(stage, pitch, tile, cache, features, which);
        staged.row_step = OPERAND_BYTES;
        staged.step = pitch * REAL_BYTES;
    } else {
        read_words((char *)stage, word_pitch(features),
                   &(struct lines){tile->lines[which], tile->count, features, cache->column,
                                   cache->arg->type});
        staged.row_step = word_pitch(features) * REAL_BYTES;
    }
    return staged;
}

static struct matrix operand_of(const struct block *block, const struct workspace *ws,
                                const struct tile *tile, int which) {
    const struct matrix by_key = gather(block->plan, ws->gathered[which], tile, which);
    const struct matrix by_feature = {by_key.at,   by_key.depth,    by_key.rows,
                                      by_key.step, by_key.row_step, by_key.keys};
    return as_words(ws->paired[which], which == K ? by_key : by_feature);
}
