/* Runs a copy's tiles: see tiles.h. */
#include "tiles.h"

#include "simd/fence.h"

#include <stdalign.h>

enum { CAST_BYTES = 4096 };

struct tile {
    char *at[2];
    int64_t counts[2]; /* of columns and of rows */
};

static struct tile tile_at(const struct tiles *tiles, const int64_t *index) {
    struct tile tile = {{tiles->at[OUT], tiles->at[SOURCE]}, {1, 1}};
    for (int32_t i = 0; i < tiles->ndim; i++) {
        const struct tile_axis *axis = &tiles->axes[i];
        const int64_t first = index[i] ? index[i] * axis->step - axis->early : 0;
        const int64_t end = (index[i] + 1) * axis->step - axis->early;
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

static void put_cast(const struct tiles *tiles, char *to, const char *from, int64_t count) {
    const opdock_type *types = tiles->plan->stored;
    const int64_t size = opdock_type_size(types[OUT]);
    alignas(LINE_BYTES) char cast[CAST_BYTES];
    if (!tiles->stream) {
        tiles->isa->convert(to, types[OUT], from, types[SOURCE], count);
        return;
    }
    while (count) {
        const int64_t fit = (CAST_BYTES - (int64_t)((uintptr_t)to % LINE_BYTES)) / size;
        const int64_t part = count < fit ? count : fit;
        tiles->isa->convert(cast, types[OUT], from, types[SOURCE], part);
        tiles->isa->put(to, cast, part * size, true);
        to += part * size;
        from += part * opdock_type_size(types[SOURCE]);
        count -= part;
    }
}

static void put_tile(const struct tiles *tiles, const struct tile *tile, const char *stage,
                     const struct tile *next, int mode) {
    const int64_t rows = tile->counts[ROWS];
    int64_t column = 0, at = 0;
    const int64_t run = next->counts[ROWS] * tiles->row_stride;
    for (int64_t row = 0; row < rows; row += tiles->joined_rows) {
        const int64_t joined = rows - row < tiles->joined_rows ? rows - row : tiles->joined_rows;
        const int64_t units = joined * tile->counts[COLUMNS];
        char *to = tile->at[OUT] + tiles->sides[ROWS].offsets[row];
        if (mode & 2)
            for (int64_t n = units * tiles->unit; n > 0 && column < next->counts[COLUMNS];
                 n -= 64) {
                __builtin_prefetch(next->at[SOURCE] + tiles->sides[COLUMNS].offsets[column] + at, 0,
                                   2);
                at += 64;
                if (at >= run)
                    at = 0, column++;
            }
        if ((mode & 4) && row + 8 < rows) {
            char *later = tile->at[OUT] + tiles->sides[ROWS].offsets[row + 8];
            if ((uintptr_t)later % 64)
                __builtin_prefetch(later, 1, 3);
            later += units * tiles->unit;
            if ((uintptr_t)later % 64)
                __builtin_prefetch(later, 1, 3);
        }
        if (tiles->plan->stored[OUT] == tiles->plan->stored[SOURCE])
            tiles->isa->put(to, stage + row * tiles->pitch, units * tiles->unit, tiles->stream);
        else
            put_cast(tiles, to, stage + row * tiles->pitch, units * tiles->elements);
    }
}

static void run_task(void *argument, int64_t task) {
    const struct tiles *tiles = argument;
    const int64_t *columns = tiles->sides[COLUMNS].offsets;
    alignas(LINE_BYTES) char stage[TILE_STAGE_BYTES + TILE_STAGE_BYTES / 2 + LANE_BYTES];
    int64_t index[OPDOCK_MAX_RANK];
    int64_t first = tiles->count * task / tiles->tasks;
    int64_t left = tiles->count * (task + 1) / tiles->tasks - first;
    const int mode = (int)XENV("MODE", 1);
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
        tiles->isa->turn(&(struct turn){
            .to = stage,
            .pitch = tiles->pitch,
            .from = tile.at[SOURCE],
            .offsets = columns,
            .row_stride = tiles->row_stride,
            .unit = tiles->unit,
            .rows = tile.counts[ROWS],
            .columns = tile.counts[COLUMNS],
            .ahead = !tiles->stream ? 0
                     : mode & 8     ? columns[(mode >> 4) < tile.counts[COLUMNS] ? mode >> 4 : 0]
                     : mode & 1     ? next.at[SOURCE] - tile.at[SOURCE]
                                    : 0,
            .may_overread = (uintptr_t)highest < (uintptr_t)tiles->read_below});
        put_tile(tiles, &tile, stage, &next, mode);
    }
    if (tiles->stream)
        stream_fence();
}

void tiles_run(struct tiles *tiles, const opdock_job *job) {
    opdock_cpu_of(job)->parallel_for(job, tiles->tasks, run_task, tiles);
}
