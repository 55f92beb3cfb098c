/* Attention with an online softmax over tiles of keys.
 *
 * A group is a square of SIDE work-items each way, and takes a block of rows. A work-item keeps
 * ROWS_PER_ITEM of them: their scores for KEYS_PER_ITEM keys of the tile, and their sums for
 * FEATURES_PER_ITEM features. Both products pass through local memory SIDE of their depth at a
 * time, so that D may be anything, and each operand is loaded along its adjacent axis. More
 * features than a group's sums hold go to further groups, which compute the scores again.
 *
 * So that rounding does not grow with the keys, sums are carried every few tiles, and are rescaled
 * only when a score passes the row's `most` by more than 1. Only the tiles within the block's
 * windows are visited, and of those only the ones that the mask does not hide whole. */
DEVICE void score(REAL (*scores)[KEYS_PER_ITEM], const struct block *own,
                  const struct attention_args *all, long first) {
    const struct heads q = all->tensors[Q];
    const struct loader of_q = loader_for(q.column, q.row);
    for (long done = 0; done < all->head_dim; done += SIDE) {
        global const char *at = own->in.q + (done + of_q.depth) * q.column;
        EACH (i, ROWS_PER_ITEM)
            own->queries[of_q.depth * ROW_PITCH + of_q.line + i * SIDE] =
                done + of_q.depth < all->head_dim
                    ? number_at(at + own->task->rows[of_q.line + i * SIDE].q, Q_TYPE(all))
                    : 0;
        load_keys(own, all, first, done);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int d = 0; d < SIDE; d++)
            EACH (i, ROWS_PER_ITEM)
                EACH (j, KEYS_PER_ITEM)
                    scores[i][j] =
                        fma(own->queries[d * ROW_PITCH + own->own_row + i],
                            own->stage[d * STAGE_PITCH + own->x * KEYS_PER_ITEM + j], scores[i][j]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

/* Scales and masks the scores, and puts up each row's greatest. */
DEVICE void vote(REAL (*scores)[KEYS_PER_ITEM], const struct block *own,
                 const struct attention_args *all, long first) {
    EACH (i, ROWS_PER_ITEM) {
        REAL most = HIDDEN;
        EACH (j, KEYS_PER_ITEM) {
            const long key = first + own->x * KEYS_PER_ITEM + j;
            const bool seen =
                is_in_range(own, i, key) &&
                (!SERVING || own->task->places[own->x * KEYS_PER_ITEM + j].x != NOWHERE);
            scores[i][j] = seen ? SCALED(all, scores[i][j]) : HIDDEN;
            if (all->has_mask && seen)
                scores[i][j] = masked(all, mask_at(own, all, i, key), scores[i][j]);
            most = fmax(most, scores[i][j]);
        }
        own->votes[own->x * ROW_PITCH + own->own_row + i] = most;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

DEVICE void weigh(REAL (*scores)[KEYS_PER_ITEM], struct block *own) {
    EACH (i, ROWS_PER_ITEM) {
        REAL top = HIDDEN;
        for (int other = 0; other < SIDE; other++)
            top = fmax(top, own->votes[other * ROW_PITCH + own->own_row + i]);
        top = top - own->most[i] > 1 ? top : own->most[i];
        const REAL kept = exp(own->most[i] - origin_for(top));
        own->most[i] = top;
        own->total[i] *= kept;
        EACH (j, FEATURES_PER_ITEM)
            own->sums[i][j] *= kept;
        EACH (j, KEYS_PER_ITEM) {
            const REAL weight = exp(scores[i][j] - origin_for(own->most[i]));
            own->weights[(own->x * KEYS_PER_ITEM + j) * ROW_PITCH + own->own_row + i] = weight;
            own->total[i] += weight;
        }
    }
}

DEVICE void add_values(struct block *own, const struct attention_args *all, long first) {
    for (int done = 0; done < TILE_KEYS; done += SIDE) {
        load_values(own, all, first, done);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int d = 0; d < SIDE; d++)
            EACH (i, ROWS_PER_ITEM)
                EACH (j, FEATURES_PER_ITEM)
                    own->sums[i][j] =
                        fma(own->weights[(done + d) * ROW_PITCH + own->own_row + i],
                            own->stage[d * STAGE_PITCH + own->x * FEATURES_PER_ITEM + j],
                            own->sums[i][j]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

/* Reads a row's carried total and sums, as measured from its present `most`. */
DEVICE void read_carried(REAL *high, const struct block *own, carried_row *carried, int i) {
    EACH (j, SUMS + FEATURES_PER_ITEM)
        high[j] = carried[i][j];
    const REAL kept = exp(high[MAX_SCORE] - origin_for(own->most[i]));
    EACH (j, SUMS + FEATURES_PER_ITEM)
        high[j] = j == MAX_SCORE ? own->most[i] : high[j] * kept;
}

DEVICE void carry_all(struct block *own, carried_row *carried) {
    EACH (i, ROWS_PER_ITEM) {
        REAL high[SUMS + FEATURES_PER_ITEM];
        read_carried(high, own, carried, i);
        CARRY(REAL, high[TOTAL], own->total[i]);
        EACH (j, FEATURES_PER_ITEM)
            CARRY(REAL, high[SUMS + j], own->sums[i][j]);
        EACH (j, SUMS + FEATURES_PER_ITEM)
            carried[i][j] = high[j];
    }
}

/* False if it wrote a result that is not finite. */
DEVICE bool finish(struct block *own, carried_row *carried, const struct attention_args *all,
                   global char *out, global char *lse, global REAL *partials) {
    local const struct task *task = own->task;
    bool finite = true;
    EACH (i, ROWS_PER_ITEM) {
        REAL high[SUMS + FEATURES_PER_ITEM];
        read_carried(high, own, carried, i);
        EACH (j, FEATURES_PER_ITEM)
            own->sums[i][j] += high[SUMS + j];
        own->votes[own->x * ROW_PITCH + own->own_row + i] = own->total[i] + high[TOTAL];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH (i, ROWS_PER_ITEM) {
        const long row = task->first_row + own->own_row + i;
        const long partial = partial_index(all, task->head, row, task->part);
        const long result = row_offset(all, OUT, task->head, row);
        REAL total = 0;
        for (int other = 0; other < SIDE; other++)
            total += own->votes[other * ROW_PITCH + own->own_row + i];
        const struct ending ending = ending_of(
            all, own->most[i], total, sink_of(all, own->in, task->entry.index, task->head, row));
        const bool leads = row <= task->last_row && task->first_feature + own->x == 0;
        if (leads && all->parts > 1) {
            partials[partial + MAX_SCORE] = own->most[i];
            partials[partial + TOTAL] = total;
        } else if (leads) {
            put_lse(all, lse, task->head, row, ending);
        }
        EACH (j, FEATURES_PER_ITEM) {
            const long feature = task->first_feature + own->x * FEATURES_PER_ITEM + j;
            if (row > task->last_row || feature >= all->value_head_dim)
                continue;
            if (all->parts > 1)
                partials[partial + SUMS + feature] = own->sums[i][j];
            else
                finite &= put_number(all, out + result + feature * all->tensors[OUT].column,
                                     result_of(all, ending, own->sums[i][j]));
        }
    }
    return finite;
}

DEVICE void recompute_results(const struct block *own, const struct attention_args *all,
                              global char *out) {
    local const struct task *task = own->task;
    const long first_row = task->first_row + own->own_row;
    const long first = task->first_feature + own->x * FEATURES_PER_ITEM;
    for (long row = first_row; row < min(first_row + ROWS_PER_ITEM, task->last_row + 1); row++)
        for (long feature = first; feature < min(first + FEATURES_PER_ITEM, all->value_head_dim);
             feature++)
            recompute_unless_finite(own->in, out, all, task->entry.index, task->head, row, feature);
}

KERNEL tiled(OPERANDS, global REAL *partials, const struct attention_args all) {
    local REAL stage[SIDE * STAGE_PITCH] __attribute__((aligned(16))); /* of K, and then of V */
    local REAL queries[SIDE * ROW_PITCH] __attribute__((aligned(16)));
    local REAL weights[TILE_KEYS * ROW_PITCH] __attribute__((aligned(16)));
    local REAL votes[SIDE * ROW_PITCH] __attribute__((aligned(16)));
    local struct task task;
    struct block own = {INPUTS, &task, stage, queries, weights, votes};
    carried_row carried[ROWS_PER_ITEM];
    EACH (i, ROWS_PER_ITEM)
        EACH (j, SUMS + FEATURES_PER_ITEM)
            carried[i][j] = j == MAX_SCORE ? HIDDEN : 0;
    start(&own, &all);
    for (long run = own.begin; run < own.end; run += RUN_KEYS) {
        const uint tiles = tiles_to_read(&own, &all, run);
        for (uint left = tiles; left; left &= left - 1) {
            const long first = run + (31 - clz(left & -left)) * TILE_KEYS;
            REAL scores[ROWS_PER_ITEM][KEYS_PER_ITEM] = {{0}};
            if (SERVING)
                place_keys(&own, &all, first);
            score(scores, &own, &all, first);
            vote(scores, &own, &all, first);
            weigh(scores, &own);
            add_values(&own, &all, first);
        }
        if (tiles && run + RUN_KEYS < own.end)
            carry_all(&own, carried);
    }
    if (!finish(&own, carried, &all, out, lse, partials))
        recompute_results(&own, &all, out);
}
