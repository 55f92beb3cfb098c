/* Attention with an online softmax over tiles of keys.
 *
 * A group is a square of SIDE work-items each way, and takes a block of rows. A work-item keeps
 * ROWS_PER_ITEM of them: their scores for KEYS_PER_ITEM keys of the tile, and their sums for
 * FEATURES_PER_ITEM features. Both products pass through local memory SIDE of their depth at a
 * time, so that D may be anything, and each operand is loaded along its adjacent axis. More
 * features than a group's sums hold go to further groups, which compute the scores again.
 *
 * So that rounding does not grow with the keys, sums are carried every few tiles, and are rescaled
 * only when a score passes the row's `most` by more than 1. */
#define BLOCK_ROWS (SIDE * ROWS_PER_ITEM)
#define TILE_KEYS (SIDE * KEYS_PER_ITEM)
#define RUN_KEYS 256 /* between two carries */
#define SLICE (SIDE * FEATURES_PER_ITEM)
#define ROW_PITCH (BLOCK_ROWS + PAD)
#define STAGE_PITCH ((FEATURES_PER_ITEM > KEYS_PER_ITEM ? SLICE : TILE_KEYS) + PAD)
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

/* A work-item loads one `depth` of a step, for the lines from `line` on that are SIDE apart. */
struct loader {
    int depth, line;
};

DEVICE struct loader loader_for(long depth_step, long line_step) {
    const int x = get_local_id(0) % SIDE;
    const int y = get_local_id(0) / SIDE;
    return !line_step || abs(depth_step) <= abs(line_step) ? (struct loader){x, y}
                                                           : (struct loader){y, x};
}

/* Zeros stand for what lies past `lines` or `depth`, which is never read. */
DEVICE void load_lines(local REAL *stage, global const char *at, long depth_step, long line_step,
                       long depth, long lines, int each) {
    const struct loader own = loader_for(depth_step, line_step);
    at += own.depth * depth_step + own.line * line_step;
    EACH (i, each)
        stage[own.depth * STAGE_PITCH + own.line + i * SIDE] =
            own.depth < depth && own.line + i * SIDE < lines
                ? number_at(at + i * SIDE * line_step, TYPE)
                : 0;
}

/* A work-item's view of its group's work, and its own rows. */
struct block {
    global const char *q, *k, *v, *mask; /* k at the head's start, and v at the slice's */
    local REAL *stage, *queries, *weights, *votes;
    long head, first_row, last_row, first_feature, part, end;
    int x, own_row;
    long loaded_rows[ROWS_PER_ITEM], mask_rows[ROWS_PER_ITEM], seen[ROWS_PER_ITEM];
    REAL most[ROWS_PER_ITEM], total[ROWS_PER_ITEM], sums[ROWS_PER_ITEM][FEATURES_PER_ITEM];
};

/* What the runs of keys before gave for a row, by MAX_SCORE, TOTAL and SUMS. It is volatile, to
 * keep it out of registers. */
typedef volatile REAL carried_row[SUMS + FEATURES_PER_ITEM];

/* A head's last blocks go first, as under a causal mask they take longest. */
DEVICE void start(struct block *own, const struct attention_args *all, global const char *kv_len) {
    const long index = all->first + get_group_id(0);
    const long rows = index / all->slices / all->parts;
    own->x = get_local_id(0) % SIDE;
    own->own_row = get_local_id(0) / SIDE * ROWS_PER_ITEM;
    own->first_feature = index % all->slices * SLICE;
    own->part = index / all->slices % all->parts;
    own->first_row = (all->blocks - 1 - rows % all->blocks) * BLOCK_ROWS;
    own->last_row = min(own->first_row + BLOCK_ROWS, all->group * all->queries) - 1;
    own->head = rows / all->blocks;
    own->k += head_offset(all, K, own->head);
    own->v += head_offset(all, V, own->head) + own->first_feature * all->tensors[V].column;

    const long valid = valid_keys(all, kv_len, own->head);
    own->end = min(seen_by(all, valid, own->last_row), (own->part + 1) * all->part_keys);
    const long loaded =
        own->first_row + loader_for(all->tensors[Q].column, all->tensors[Q].row).line;
    EACH (i, ROWS_PER_ITEM) {
        const long row = min(own->first_row + own->own_row + i, own->last_row);
        own->loaded_rows[i] = row_offset(all, Q, own->head, min(loaded + i * SIDE, own->last_row));
        own->mask_rows[i] = row_offset(all, MASK, own->head, row);
        own->seen[i] = seen_by(all, valid, row);
        own->most[i] = HIDDEN;
    }
}

DEVICE void score(REAL (*scores)[KEYS_PER_ITEM], const struct block *own,
                  const struct attention_args *all, long first) {
    const struct heads q = all->tensors[Q];
    const struct heads k = all->tensors[K];
    const struct loader of_q = loader_for(q.column, q.row);
    for (long done = 0; done < all->head_dim; done += SIDE) {
        global const char *at = own->q + (done + of_q.depth) * q.column;
        EACH (i, ROWS_PER_ITEM)
            own->queries[of_q.depth * ROW_PITCH + of_q.line + i * SIDE] =
                done + of_q.depth < all->head_dim ? number_at(at + own->loaded_rows[i], TYPE) : 0;
        load_lines(own->stage, own->k + first * k.row + done * k.column, k.column, k.row,
                   all->head_dim - done, own->end - first, KEYS_PER_ITEM);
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
        global const char *mask = own->mask + own->mask_rows[i];
        REAL most = HIDDEN;
        EACH (j, KEYS_PER_ITEM) {
            const long key = first + own->x * KEYS_PER_ITEM + j;
            scores[i][j] = key < own->seen[i] ? scores[i][j] * SCALE(all) : HIDDEN;
            if (all->has_mask && key < own->seen[i])
                scores[i][j] = masked(all, mask + key * all->tensors[MASK].column, scores[i][j]);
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
    const struct heads v = all->tensors[V];
    for (int done = 0; done < TILE_KEYS; done += SIDE) {
        load_lines(own->stage, own->v + (first + done) * v.row, v.row, v.column,
                   own->end - first - done, all->value_head_dim - own->first_feature,
                   FEATURES_PER_ITEM);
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
                   global char *out, global REAL *partials) {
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
        const long row = own->first_row + own->own_row + i;
        const long partial = partial_index(all, own->head, row, own->part);
        const long result = row_offset(all, OUT, own->head, row);
        REAL total = 0;
        for (int other = 0; other < SIDE; other++)
            total += own->votes[other * ROW_PITCH + own->own_row + i];
        if (all->parts > 1 && row <= own->last_row && own->first_feature + own->x == 0) {
            partials[partial + MAX_SCORE] = own->most[i];
            partials[partial + TOTAL] = total;
        }
        EACH (j, FEATURES_PER_ITEM) {
            const long feature = own->first_feature + own->x * FEATURES_PER_ITEM + j;
            if (row > own->last_row || feature >= all->value_head_dim)
                continue;
            if (all->parts > 1)
                partials[partial + SUMS + feature] = own->sums[i][j];
            else
                finite &= put_number(out + result + feature * all->tensors[OUT].column,
                                     total == 0 ? 0 : own->sums[i][j] / total);
        }
    }
    return finite;
}

DEVICE void recompute_results(const struct block *own, const struct attention_args *all,
                              struct inputs in, global char *out) {
    const long first_row = own->first_row + own->own_row;
    const long first = own->first_feature + own->x * FEATURES_PER_ITEM;
    for (long row = first_row; row < min(first_row + ROWS_PER_ITEM, own->last_row + 1); row++)
        for (long feature = first; feature < min(first + FEATURES_PER_ITEM, all->value_head_dim);
             feature++)
            recompute_unless_finite(in, out, all, own->head, row, feature);
}

KERNEL tiled(global const char *q, global const char *k, global const char *v,
             global const char *mask, global const char *kv_len, global char *out,
             global REAL *partials, const struct attention_args all) {
    local REAL stage[SIDE * STAGE_PITCH] __attribute__((aligned(16))); /* of K, and then of V */
    local REAL queries[SIDE * ROW_PITCH] __attribute__((aligned(16)));
    local REAL weights[TILE_KEYS * ROW_PITCH] __attribute__((aligned(16)));
    local REAL votes[SIDE * ROW_PITCH] __attribute__((aligned(16)));
    struct block own = {q, k, v, mask, stage, queries, weights, votes};
    carried_row carried[ROWS_PER_ITEM];
    EACH (i, ROWS_PER_ITEM)
        EACH (j, SUMS + FEATURES_PER_ITEM)
            carried[i][j] = j == MAX_SCORE ? HIDDEN : 0;
    start(&own, &all, kv_len);
    for (long first = own.part * all.part_keys; first < own.end;) {
        for (const long stop = min(own.end, first + RUN_KEYS); first < stop; first += TILE_KEYS) {
            REAL scores[ROWS_PER_ITEM][KEYS_PER_ITEM] = {{0}};
            score(scores, &own, &all, first);
            vote(scores, &own, &all, first);
            weigh(scores, &own);
            add_values(&own, &all, first);
        }
        if (first < own.end)
            carry_all(&own, carried);
    }
    if (!finish(&own, carried, &all, out, partials))
        recompute_results(&own, &all, (struct inputs){q, k, v, mask, kv_len}, out);
}
