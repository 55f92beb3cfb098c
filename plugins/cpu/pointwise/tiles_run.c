/* Runs a copy's tiles: see tiles.h. */
#include "tiles.h"

#include "cast.h"
#include "simd/fence.h"
#include "staging.h"

#include <stdalign.h>

struct tile_memory {
    /* The offsets of a tile's columns in the source, and of its rows in the output. */
    int64_t offsets[2][MAX_SIDE];
    struct {
        /* A row of two cache lines may be padded to three. */
        alignas(STAGE_ALIGNMENT) char stage[TILE_STAGE_BYTES + TILE_STAGE_BYTES / 2 + LANE_BYTES];
        char gap[2 * TILE_STAGE_BYTES]; /* never touched */
    } tasks[];
};

struct tile {
    char *at[2];
    int64_t counts[2];  /* of columns and of rows */
    bool starts_shared; /* the previous tile writes each run's first cache line */
    int64_t own_bytes;  /* if not 0, the next tile writes the lines that start from here on */
};

static struct tile tile_at(const struct tiles *tiles, const int64_t *index) {
    struct tile tile = {{tiles->at[OUT], tiles->at[SOURCE]}, {1, 1}, false, 0};
    for (int32_t i = 0; i < tiles->ndim; i++) {
        const struct tile_axis *axis = &tiles->axes[i];
        const int64_t first = index[i] ? index[i] * axis->step - axis->early : 0;
        const int64_t end = (index[i] + 1) * axis->step - axis->early + axis->overlap;
        if (axis->overlap) {
            tile.starts_shared = index[i] > 0;
            tile.own_bytes = end < axis->length ? axis->step * axis->stride[OUT] : 0;
        }
        tile.at[OUT] += first * axis->stride[OUT];
        tile.at[SOURCE] += first * axis->stride[SOURCE];
        if (axis->side != NEITHER)
            tile.counts[axis->side] *= (end < axis->length ? end : axis->length) - first;
    }
    return tile;
}

static void advance(const struct tiles *tiles, int64_t *index) {
    for (int32_t i = 0; i < tiles->ndim; i++) {
        const int32_t axis = tiles->order[i];
        if (++index[axis] < tiles->axes[axis].tiles)
            return;
        index[axis] = 0;
    }
}

/* The state of prefetching a tile's source in small steps, so that memory reads overlap the
 * writes. */
struct prefetch {
    const char *from;
    const int64_t *column, *end;
    int64_t at, bytes; /* within a column */
};

/* Columns with less than a cache line between them are prefetched as one. */
static struct prefetch prefetch_of(const struct tiles *tiles, const struct tile *tile) {
    const int64_t *columns = tiles->memory->offsets[COLUMNS];
    const int64_t count = tile->counts[COLUMNS];
    const int64_t bytes = (tile->counts[ROWS] - 1) * tiles->row_stride + tiles->unit;
    const bool close = columns[count - 1] >= 0 && columns[count - 1] < count * (bytes + LINE_BYTES);
    return (struct prefetch){tile->at[SOURCE], columns,
                             columns + (!tiles->stream ? 0
                                        : close        ? 1
                                                       : count),
                             0, close ? columns[count - 1] + bytes : bytes};
}

static inline void prefetch_some(struct prefetch *prefetch, int64_t bytes) {
    while (bytes > 0 && prefetch->column < prefetch->end) {
        const char *from = prefetch->from + *prefetch->column;
        for (; bytes > 0 && prefetch->at < prefetch->bytes;
             bytes -= LINE_BYTES, prefetch->at += LINE_BYTES)
            __builtin_prefetch(from + prefetch->at, 0, 2);
        if (prefetch->at < prefetch->bytes)
            return;
        if ((int64_t)((uintptr_t)from % LINE_BYTES) + prefetch->bytes > prefetch->at)
            __builtin_prefetch(from + prefetch->at, 0, 2);
        prefetch->at = 0;
        prefetch->column++;
    }
}

static int64_t to_next_line(const char *at) {
    return (int64_t)(-(uintptr_t)at % LINE_BYTES);
}

static void store_tile(const struct tiles *tiles, const struct tile *tile, const char *stage,
                       struct prefetch next) {
    const opdock_type *types = tiles->plan->stored;
    const int out_log2 = __builtin_ctz((unsigned)opdock_type_size(types[OUT]));
    const int source_log2 = __builtin_ctz((unsigned)opdock_type_size(types[SOURCE]));
    const int64_t rows = tile->counts[ROWS];
    const int64_t *offsets = tiles->memory->offsets[ROWS];
    for (int64_t row = 0; row < rows; row += tiles->joined_rows) {
        const int64_t joined = rows - row < tiles->joined_rows ? rows - row : tiles->joined_rows;
        char *to = tile->at[OUT] + offsets[row];
        int64_t end = joined * tile->counts[COLUMNS] * tiles->elements << out_log2;
        if (tile->own_bytes)
            end = tile->own_bytes + to_next_line(to + tile->own_bytes);
        const int64_t start = tile->starts_shared ? to_next_line(to) : 0;
        const int64_t count = (end - start) >> out_log2;
        const char *from = stage + row * tiles->pitch + (start >> out_log2 << source_log2);
        prefetch_some(&next, count << source_log2);
        if (types[OUT] == types[SOURCE])
            tiles->isa->store_bytes(to + start, from, end - start, tiles->stream);
        else
            cast_run(tiles->isa, types, to + start, from, count, tiles->stream, 0);
    }
    prefetch_some(&next, INT64_MAX);
}

static void run_task(void *argument, int64_t task) {
    const struct tiles *tiles = argument;
    const int64_t *columns = tiles->memory->offsets[COLUMNS];
    char *stage = tiles->memory->tasks[task].stage;
    int64_t index[OPDOCK_MAX_RANK];
    int64_t first = tiles->count * task / tiles->tasks;
    int64_t left = tiles->count * (task + 1) / tiles->tasks - first;
    for (int32_t i = 0; i < tiles->ndim; i++) {
        const int32_t axis = tiles->order[i];
        index[axis] = first % tiles->axes[axis].tiles;
        first /= tiles->axes[axis].tiles;
    }
    for (struct tile next = tile_at(tiles, index); left > 0; left--) {
        const struct tile tile = next;
        advance(tiles, index);
        next = tile_at(tiles, index);
        const char *highest = tile.at[SOURCE] + columns[tile.counts[COLUMNS] - 1];
        tiles->isa->transpose(&(struct transpose_args){
            .to = stage,
            .pitch = tiles->pitch,
            .from = tile.at[SOURCE],
            .offsets = columns,
            .row_stride = tiles->row_stride,
            .unit = tiles->unit,
            .rows = tile.counts[ROWS],
            .columns = tile.counts[COLUMNS],
            .may_overread = (uintptr_t)highest < (uintptr_t)tiles->read_below});
        store_tile(tiles, &tile, stage, prefetch_of(tiles, &next));
    }
    if (tiles->stream)
        stream_fence();
}

static void list_offsets(const struct tiles *tiles, int index, int in) {
    const struct tile_side *side = &tiles->sides[index];
    int64_t *offsets = tiles->memory->offsets[index];
    int64_t listed = 1;
    offsets[0] = 0;
    for (int32_t i = 0; i < side->axes; i++) {
        const struct tile_axis *axis = &tiles->axes[side->axis[i]];
        const int64_t end = listed * (axis->step + axis->overlap);
        const int64_t stride = axis->stride[in];
        for (const int64_t inner = listed; listed < end; listed++)
            offsets[listed] = offsets[listed - inner] + stride;
    }
}

opdock_status tiles_run(struct tiles *tiles, const opdock_job *job) {
    void *memory = NULL;
    const opdock_status status = staging_acquire(
        job, sizeof *tiles->memory + (size_t)tiles->tasks * sizeof *tiles->memory->tasks, &memory);
    if (status != OPDOCK_OK)
        return status;
    tiles->memory = memory;
    list_offsets(tiles, COLUMNS, SOURCE);
    list_offsets(tiles, ROWS, OUT);
    opdock_cpu_of(job)->parallel_for(job, tiles->tasks, run_task, tiles);
    staging_release(memory);
    return OPDOCK_OK;
}
