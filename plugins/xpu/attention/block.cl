/* For tiled.cl: finds the rows and keys that a group takes, and loads tiles of K and V. */
#define BLOCK_ROWS (SIDE * ROWS_PER_ITEM)
#define TILE_KEYS (SIDE * KEYS_PER_ITEM)
#define RUN_KEYS (TILE_KEYS < 8 ? 128 : 256) /* between two carries; at most 32 tiles */
#define SLICE (SIDE * FEATURES_PER_ITEM)
#define ROW_PITCH (BLOCK_ROWS + PAD)
#define STAGE_PITCH ((FEATURES_PER_ITEM > KEYS_PER_ITEM ? SLICE : TILE_KEYS) + PAD)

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
DEVICE void load_lines(local REAL *stage, global const char *at, uint type, long depth_step,
                       long line_step, long depth, long lines, int each) {
    const struct loader own = loader_for(depth_step, line_step);
    at += own.depth * depth_step + own.line * line_step;
    EACH_LOAD (i, each)
        stage[own.depth * STAGE_PITCH + own.line + i * SIDE] =
            own.depth < depth && own.line + i * SIDE < lines
                ? number_at(at + i * SIDE * line_step, type)
                : 0;
}

/* A group's work. It lies in local memory, as registers limit how many groups run at once. */
struct task {
    struct entry entry;
    long head, first_row, last_row, first_feature, part;
    struct {
        long q, mask;    /* offsets */
        long first, end; /* of the keys that it sees */
    } rows[BLOCK_ROWS];
    long2 places[SERVING ? TILE_KEYS : 1]; /* of a tile's keys */
    uint tiles;                            /* a bit for each tile of a run that is to be read */
};

/* A work-item's view of that, and its own rows. */
struct block {
    struct inputs in;
    local struct task *task;
    local REAL *stage, *queries, *weights, *votes;
    global const char *k, *v; /* without SERVING, at the head's start; v at the slice's */
    long begin, end;          /* of the group's keys */
    int x, own_row, features;
    REAL most[ROWS_PER_ITEM], total[ROWS_PER_ITEM], sums[ROWS_PER_ITEM][FEATURES_PER_ITEM];
};

/* What the runs of keys before gave for a row, by MAX_SCORE, TOTAL and SUMS. It is volatile, to
 * keep it out of registers. */
typedef volatile REAL carried_row[SUMS + FEATURES_PER_ITEM];

struct rows {
    struct entry entry;
    long first, last;
};

/* A ragged call has blocks to spare, which get no rows. */
DEVICE struct rows rows_of(const struct attention_args *all, struct inputs in, long head,
                           long block) {
    long index = head / all->key_heads;
    if (USES(all, ragged)) {
        index = find_entry(all, in, block, BLOCK_ROWS, 1);
        block -= first_block_of(all, in, index, BLOCK_ROWS, 1);
    }
    const struct entry entry = entry_at(all, in, index);
    const long first = entry.first_query * all->group + block * BLOCK_ROWS;
    const long end = min(first + BLOCK_ROWS, (entry.first_query + entry.queries) * all->group);
    if (USES(all, ragged) && (block < 0 || first >= end))
        return (struct rows){{index}, 0, -1};
    return (struct rows){entry, first, end - 1};
}

/* With SERVING, the parts share the keys that the block sees, and otherwise all keys. */
DEVICE void find_keys(struct block *own, const struct attention_args *all, struct rows rows,
                      long part) {
    const long first = first_seen(all, rows.entry, rows.first);
    const long end = end_seen(all, rows.entry, rows.last);
    const long share =
        SERVING ? (end - first + all->parts * TILE_KEYS - 1) / (all->parts * TILE_KEYS) * TILE_KEYS
                : all->part_keys;
    own->begin = first + part * share;
    own->end = min(end, own->begin + share);
}

/* A head's last blocks go first, as under a causal mask they take longest. The rows past the last
 * repeat its query, and see nothing. */
DEVICE void start(struct block *own, const struct attention_args *all) {
    local struct task *task = own->task;
    const long index = all->first + get_group_id(0);
    const long first_feature = index % all->slices * SLICE;
    const long part = index / all->slices % all->parts;
    const long block = index / all->slices / all->parts;
    const long head = block / all->blocks;
    const struct rows rows = rows_of(all, own->in, head, all->blocks - 1 - block % all->blocks);
    own->x = get_local_id(0) % SIDE;
    own->own_row = get_local_id(0) / SIDE * ROWS_PER_ITEM;
    own->features = min(all->value_head_dim - first_feature, (long)SLICE);
    find_keys(own, all, rows, part);
    own->k = own->in.k + (SERVING ? 0 : key_offset(all, K, rows.entry.index, head, 0));
    own->v = own->in.v + (SERVING ? 0 : key_offset(all, V, rows.entry.index, head, 0)) +
             first_feature * all->tensors[V].column;
    EACH (i, ROWS_PER_ITEM)
        own->most[i] = HIDDEN;
    for (int i = get_local_id(0); i < BLOCK_ROWS; i += GROUP) {
        const long row = min(rows.first + i, rows.last);
        task->rows[i].q = row_offset(all, Q, head, row);
        task->rows[i].mask = row_offset(all, MASK, head, row);
        task->rows[i].first = first_seen(all, rows.entry, row);
        task->rows[i].end = rows.first + i == row ? end_seen(all, rows.entry, row) : 0;
    }
    if (get_local_id(0) == 0) {
        task->entry = rows.entry;
        task->head = head;
        task->first_row = rows.first;
        task->last_row = rows.last;
        task->first_feature = first_feature;
        task->part = part;
        task->tiles = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* For the work-item's `i`th row. */
DEVICE bool is_in_range(const struct block *own, int i, long key) {
    return key < own->task->rows[own->own_row + i].end &&
           (!SERVING || key >= own->task->rows[own->own_row + i].first);
}

DEVICE global const char *mask_at(const struct block *own, const struct attention_args *all, int i,
                                  long key) {
    return own->in.mask + own->task->rows[own->own_row + i].mask + key * all->tensors[MASK].column;
}

/* Whether the mask leaves any of this work-item's scores in a tile. It stops at the first. */
DEVICE bool mask_leaves_any(const struct block *own, const struct attention_args *all, long first) {
    ROLLED for (int i = 0; i < ROWS_PER_ITEM * KEYS_PER_ITEM; i++) {
        const long key = first + own->x * KEYS_PER_ITEM + i % KEYS_PER_ITEM;
        if (is_in_range(own, i / KEYS_PER_ITEM, key) &&
            masked(all, mask_at(own, all, i / KEYS_PER_ITEM, key), 0) != HIDDEN)
            return true;
    }
    return false;
}

/* Returns a bit for each tile of the run that the mask does not hide whole. The barriers stand
 * under no condition, which would make PoCL copy the rest of the kernel. The word is cleared only
 * if it is not 0, when a tile's barriers come before its next use. */
DEVICE uint tiles_to_read(const struct block *own, const struct attention_args *all, long first) {
    const int count = (min(own->end - first, (long)RUN_KEYS) + TILE_KEYS - 1) / TILE_KEYS;
    ROLLED for (int tile = 0; all->has_mask && tile < count; tile++) {
        if (mask_leaves_any(own, all, first + tile * TILE_KEYS))
            atomic_or(&own->task->tiles, 1U << tile);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint tiles = own->task->tiles;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (tiles && get_local_id(0) == 0)
        own->task->tiles = 0;
    return all->has_mask ? tiles : ~0U >> (32 - count);
}

/* With SERVING, each key of a tile has a place of its own. */
DEVICE void place_keys(const struct block *own, const struct attention_args *all, long first) {
    for (int key = get_local_id(0); key < TILE_KEYS; key += GROUP)
        own->task->places[key] =
            first + key < own->end
                ? place_of(all, own->in, own->task->entry.index, own->task->head, first + key)
                : (long2)NOWHERE;
    barrier(CLK_LOCAL_MEM_FENCE);
}

DEVICE void load_keys(const struct block *own, const struct attention_args *all, long first,
                      long done) {
    const struct heads k = all->tensors[K];
    const struct loader at = loader_for(k.column, k.row);
    if (!SERVING) {
        load_lines(own->stage, own->k + first * k.row + done * k.column, TYPE, k.column, k.row,
                   all->head_dim - done, own->end - first, KEYS_PER_ITEM);
        return;
    }
    EACH_LOAD (i, KEYS_PER_ITEM) {
        const long place = own->task->places[at.line + i * SIDE].x;
        own->stage[at.depth * STAGE_PITCH + at.line + i * SIDE] =
            done + at.depth < all->head_dim && place != NOWHERE
                ? number_at(own->k + place + (done + at.depth) * k.column, K_TYPE(all))
                : 0;
    }
}

DEVICE void load_values(const struct block *own, const struct attention_args *all, long first,
                        int done) {
    const struct heads v = all->tensors[V];
    long place = (first + done) * v.row;
    long keys = own->end - first - done;
    if (SERVING) {
        /* A work-item loads from one key. load_lines adds that key's offset within the step. */
        const int key = loader_for(v.row, v.column).depth;
        keys = own->task->places[done + key].y == NOWHERE ? 0 : SIDE;
        place = keys ? own->task->places[done + key].y - key * v.row : 0;
    }
    load_lines(own->stage, own->v + place, V_TYPE(all), v.row, v.column, keys, own->features,
               FEATURES_PER_ITEM);
}
