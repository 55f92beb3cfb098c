/* For prefill.c: transposes a block's queries into panels, merges the panels' partial results, and
 * transposes them back into the output. */

/* With few keys, a block's time goes to reading q and writing the output. */
INLINE void prefetch_row(const char *row, int64_t step, int64_t count, int size) {
    for (int64_t at = 0; step == size && at < count * size; at += LINE_BYTES)
        vec_prefetch(row, at);
}

static bool read_queries(const struct block *block, const struct workspace *ws,
                         const struct panel *panel) {
    const opdock_attention_plan *plan = block->plan;
    const int size = opdock_type_size(plan->type);
    const int64_t words = divide_up(plan->depth, PER_WORD);
    const int64_t width = width_of(panel);
    const int64_t pitch = ws->row_pitch;
    real *rows = ws->rows;
    for (int64_t row = 0; row < width; row += LANES) {
        const struct lines queries = queries_of(block, panel->first + row, LANES);
        real *to = panel->queries + row;
        const bool in_place = plan->type == OPERAND_TYPE && is_contiguous(queries);
        if (!in_place)
            read_words((char *)rows, pitch, &queries);
        for (int64_t i = panel->first + row; i < panel->first + row + LANES && i < block->count;
             i++) {
            if (i + LANES < block->count)
                prefetch_row(block->q[i + LANES], plan->q.column, plan->depth, size);
            prefetch_row(block->out[i], plan->out.column, plan->value_depth, size);
        }
        for (int64_t first = 0; first < words; first += LANES) {
            vreal square[LANES];
            EACH (i, LANES)
                square[i] = in_place ? (vreal)vec_load(queries.at[i] + first * REAL_BYTES,
                                                       plan->depth * size - first * REAL_BYTES)
                                     : load(rows + i * pitch + first);
            if (!takes_queries(square))
                return false;
            transpose_square(square);
            EACH (i, LANES)
                store(to + (first + i) * width, square[i]);
        }
    }
    return true;
}

static void merge_panel(const struct block *block, const struct panel *panel, const real *partial,
                        bool is_first) {
    const int64_t width = width_of(panel);
    const int64_t lines = SUMS + block->plan->value_depth;
    double *merged = panel->merged;
    double earlier[PANEL_ROWS];
    double own[PANEL_ROWS];
    bool attended = false;
    if (is_first)
        memset(merged, 0, (size_t)(lines * width) * sizeof *merged);
    for (int64_t i = 0; i < width; i++) {
        double *max = &merged[ROW_MAX * width + i];
        *max = is_first ? -INFINITY : *max;
        const struct rescale by =
            merge_chunk(max, &merged[TOTAL * width + i], partial[ROW_MAX * width + i],
                        partial[TOTAL * width + i], block->exp2_scale);
        earlier[i] = by.earlier;
        own[i] = by.own;
        attended |= partial[TOTAL * width + i] != 0;
    }
    for (int64_t at = SUMS * width; at < lines * width && attended; at += width) {
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            merged[at + i] = merged[at + i] * earlier[i] + partial[at + i] * own[i];
    }
}

/* Divides the sums of a vector's rows by their totals, into `rows`. Returns each row's largest
 * result in size. Sets `*finite` if all are. */
INLINE vreal divide_rows(const struct block *block, const struct workspace *ws, const real *partial,
                         int64_t width, bool *finite) {
    const int64_t depth = block->plan->value_depth;
    const int64_t pitch = ws->row_pitch;
    const vreal v_scale = splat((real)block->plan->v_scale);
    const vreal total = load(partial + TOTAL * width);
    real *rows = ws->rows;
    vreal largest = splat(0);
    vreal zeros[2] = {{0}, {0}}; /* become NaN if a result is not finite */
    for (int64_t first = 0; first < depth; first += LANES) {
        vreal square[LANES];
        EACH (i, LANES) {
            const int64_t line = SUMS + least_of(first + i, depth - 1);
            square[i] = result_of(load(partial + line * width), total, v_scale);
            zeros[i % 2] = vec_fma(square[i], splat(0), zeros[i % 2]);
            if (PER_WORD > 1)
                largest = max_of(max_of(square[i], -square[i]), largest);
        }
        transpose_square(square);
        EACH (i, LANES)
            store(rows + i * pitch + first, square[i]);
    }
    *finite = sum_of_lanes(zeros[0] + zeros[1]) == 0;
    return largest;
}

/* Writes the panel's rows. Returns false if they are too small to be accurate. */
static bool write_panel(const struct block *block, const struct workspace *ws,
                        const struct panel *panel, real *partial) {
    const int64_t width = width_of(panel);
    const int64_t count = least_of(width, block->count - panel->first);
    bool attended = false;
    bool accurate = false;
    if (ws->merged) {
#pragma omp simd
        for (int64_t i = 0; i < (SUMS + block->plan->value_depth) * width; i++)
            partial[i] = (real)panel->merged[i];
    }
    close_rows(block, panel->first, count, partial + ROW_MAX * width, partial + TOTAL * width);
    for (int64_t row = 0; row < count; row += LANES) {
        const int64_t rows = least_of(LANES, count - row);
        bool finite = false;
        const vreal largest = divide_rows(block, ws, partial + row, width, &finite);
        for (int64_t i = 0; i < rows && !finite; i++)
            recompute_row(block, panel->first + row + i, ws->rows + i * ws->row_pitch);
        write_rows(block, panel->first + row, rows, ws->rows, ws->row_pitch, ws->spare);
        attended |= sum_of_lanes(load(partial + TOTAL * width + row)) != 0;
        accurate |= is_accurate(block->plan, max_of_lanes(largest));
    }
    return accurate || !attended;
}
