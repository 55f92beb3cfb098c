/* Plans the tiles of a copy: see tiles.h. */
#include "tiles.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_UNIT = 1024, /* bytes of output; a longer row needs no tiling */
    /* A tile with fewer units than this, and than an eighth of the staging buffer, is planned again
     * with the rows' axes as columns too. */
    MIN_TILE = 96
};

static int64_t out_unit(const struct tiles *tiles) {
    return tiles->elements * opdock_type_size(tiles->plan->stored[OUT]);
}

static struct tile_axis *last_axis(struct tiles *tiles, int side) {
    return &tiles->axes[tiles->sides[side].axis[tiles->sides[side].axes - 1]];
}

static bool take_axes(struct tiles *tiles, const opdock_loop *loop) {
    const opdock_pointwise *plan = tiles->plan;
    const int64_t size = opdock_type_size(plan->stored[SOURCE]);
    const int32_t shared = loop->axes[0].stride[SOURCE] == size;
    tiles->elements = shared ? loop->axes[0].length : 1;
    tiles->unit = tiles->elements * size;
    tiles->ndim = loop->ndim - shared;
    for (int i = OUT; i <= SOURCE; i++)
        tiles->at[i] = plan->arg[i]->first + loop->offset[i];
    for (int32_t i = 0; i < tiles->ndim; i++) {
        const opdock_axis *axis = &loop->axes[i + shared];
        tiles->axes[i] = (struct tile_axis){.length = axis->length,
                                            .stride = {axis->stride[OUT], axis->stride[SOURCE]},
                                            .step = 1,
                                            .side = NEITHER};
    }
    return loop->axes[0].stride[OUT] == opdock_type_size(plan->stored[OUT]) &&
           out_unit(tiles) < MAX_UNIT && tiles->axes[0].stride[OUT] == out_unit(tiles);
}

/* Returns the axis with the smallest source stride, or -1 if that is the output's innermost axis or
 * strides a cache line or more past a unit. */
static int32_t first_row_axis(const struct tiles *tiles) {
    int32_t nearest = -1;
    int64_t shortest = least_of(llabs(tiles->axes[0].stride[SOURCE]), tiles->unit + LINE_BYTES);
    for (int32_t i = 1; i < tiles->ndim; i++) {
        const int64_t stride = llabs(tiles->axes[i].stride[SOURCE]);
        nearest = stride && stride < shortest ? i : nearest;
        shortest = nearest == i ? stride : shortest;
    }
    return nearest;
}

/* Flips an axis of the rows where needed, so that rows ascend in the source. */
static void add_axis(struct tiles *tiles, int index, int32_t number) {
    struct tile_side *side = &tiles->sides[index];
    struct tile_axis *axis = &tiles->axes[number];
    for (int i = OUT; i <= SOURCE && index == ROWS && axis->stride[SOURCE] < 0; i++) {
        tiles->at[i] += (axis->length - 1) * axis->stride[i];
        axis->stride[i] = -axis->stride[i];
    }
    axis->side = index;
    side->axis[side->axes++] = (uint8_t)number;
    side->whole = side->count;
}

/* Whether the side's last axis has more to take, or another axis continues it. That axis is
 * added. */
static bool can_grow(struct tiles *tiles, int side) {
    if (!tiles->sides[side].axes)
        return false;
    const struct tile_axis *last = last_axis(tiles, side);
    const int in = side == COLUMNS ? OUT : SOURCE;
    if (last->step < last->length)
        return true;
    for (int32_t i = 0; i < tiles->ndim; i++) {
        if (tiles->axes[i].side == NEITHER &&
            llabs(tiles->axes[i].stride[in]) == last->stride[in] * last->length) {
            add_axis(tiles, side, i);
            return true;
        }
    }
    return false;
}

/* Doubles the side, or takes the rest of its axis. Returns false if it cannot grow. */
static bool grow(struct tiles *tiles, int index, int64_t capacity_units) {
    struct tile_side *side = &tiles->sides[index];
    const int64_t max_count = least_of(MAX_SIDE, capacity_units / tiles->sides[!index].count);
    if (side->count >= max_count || !can_grow(tiles, index))
        return false;
    struct tile_axis *axis = last_axis(tiles, index);
    const int64_t step = least_of(least_of(2 * axis->step, axis->length), max_count / side->whole);
    const bool grew = step > axis->step;
    axis->step = step;
    side->count = side->whole * step;
    return grew;
}

static void choose_tile_shape(struct tiles *tiles, int32_t first_row, int64_t capacity_units) {
    for (int side = COLUMNS; side <= ROWS; side++) {
        tiles->sides[side].count = tiles->sides[side].whole = 1;
        tiles->sides[side].axes = 0;
    }
    for (int32_t i = 0; i < tiles->ndim; i++) {
        tiles->axes[i].side = NEITHER;
        tiles->axes[i].step = 1;
    }
    add_axis(tiles, COLUMNS, 0);
    if (first_row >= 0)
        add_axis(tiles, ROWS, first_row);
    for (bool grew = true; grew;) {
        const int shorter =
            2 * tiles->sides[ROWS].count < tiles->sides[COLUMNS].count ? ROWS : COLUMNS;
        grew = grow(tiles, shorter, capacity_units) || grow(tiles, !shorter, capacity_units);
    }
}

/* Where all runs of a side have the same alignment, shifts the tiles to meet at cache line
 * boundaries. */
static void align_side(struct tiles *tiles, int side, int in) {
    if (tiles->sides[side].axes != 1)
        return;
    struct tile_axis *axis = last_axis(tiles, side);
    const int64_t misalignment = (int64_t)((uintptr_t)tiles->at[in] % LINE_BYTES);
    int64_t starts = axis->step * axis->stride[in];
    for (const struct tile_axis *other = tiles->axes; other < tiles->axes + tiles->ndim; other++)
        starts |= other == axis ? 0 : other->stride[in];
    if (axis->step < axis->length && starts % LINE_BYTES == 0 &&
        misalignment % axis->stride[in] == 0)
        axis->early = misalignment / axis->stride[in];
}

/* Writing part of a cache line costs more than several whole ones. So where the output's runs are
 * not aligned, tiles overlap by one line, and each run ends at a line boundary. */
static void overlap_columns(struct tiles *tiles) {
    struct tile_axis *axis = last_axis(tiles, COLUMNS);
    const int64_t overlap = (LINE_BYTES - 1) / axis->stride[OUT] + 1;
    int64_t starts =
        (int64_t)(uintptr_t)tiles->at[OUT] + (axis->step - axis->early) * axis->stride[OUT];
    starts |= axis->step * axis->stride[OUT];
    for (const struct tile_axis *other = tiles->axes; other < tiles->axes + tiles->ndim; other++)
        starts |= other->side == COLUMNS ? 0 : other->stride[OUT];
    if (starts % LINE_BYTES == 0 || axis->step == axis->length || axis->step < 3 * overlap)
        return;
    axis->overlap = overlap;
    axis->step -= overlap;
}

/* Rows that are contiguous in the output are contiguous in the staging buffer too. Other rows get
 * an odd number of cache lines, which spreads them over the cache sets. */
static void lay_out_stage(struct tiles *tiles) {
    const struct tile_side *rows = &tiles->sides[ROWS];
    const int64_t columns = tiles->sides[COLUMNS].count;
    const struct tile_axis *last = last_axis(tiles, COLUMNS);
    tiles->joined_rows = 1;
    for (int32_t i = 0; i < rows->axes && last->step == last->length; i++) {
        const struct tile_axis *axis = &tiles->axes[rows->axis[i]];
        if (axis->stride[OUT] != tiles->joined_rows * columns * out_unit(tiles))
            break;
        tiles->joined_rows *= axis->step;
    }
    tiles->pitch = columns * tiles->unit;
    if (tiles->joined_rows == 1 && tiles->pitch % (2 * (int64_t)LINE_BYTES) == 0)
        tiles->pitch += LINE_BYTES;
}

/* Orders the tiles as the source lies in memory, so that each continues the runs of the last. */
static void order_tiles(struct tiles *tiles) {
    tiles->count = 1;
    for (int32_t i = 0; i < tiles->ndim; i++) {
        struct tile_axis *axis = &tiles->axes[i];
        int32_t at = i;
        axis->tiles = (axis->early + axis->length - axis->overlap - 1) / axis->step + 1;
        tiles->count *= axis->tiles;
        for (; at && llabs(tiles->axes[tiles->order[at - 1]].stride[SOURCE]) >
                         llabs(axis->stride[SOURCE]);
             at--)
            tiles->order[at] = tiles->order[at - 1];
        tiles->order[at] = (uint8_t)i;
    }
}

/* In a source with no gaps, a load may run past an element as long as it ends within the tensor. */
static const char *find_read_limit(const struct tiles *tiles) {
    int64_t bytes = tiles->unit;
    for (int32_t i = 0; i < tiles->ndim; i++) {
        const struct tile_axis *axis = &tiles->axes[tiles->order[i]];
        if (axis->stride[SOURCE] != bytes)
            return NULL;
        bytes *= axis->length;
    }
    return bytes < LANE_BYTES ? NULL : tiles->at[SOURCE] + bytes - LANE_BYTES;
}

/* Threads that store into the same rows prefetch each other's cache lines, which then bounce
 * between cores. So the output's outermost tiled axis becomes the slowest, and threads split along
 * it, if it has enough tiles to share out evenly. */
static void split_tasks_by_output(struct tiles *tiles) {
    int32_t outermost = tiles->ndim - 1;
    while (tiles->axes[outermost].tiles == 1)
        outermost--;
    if (tiles->axes[outermost].tiles < 2 * tiles->tasks)
        return;
    uint8_t *place = memchr(tiles->order, outermost, (size_t)tiles->ndim);
    memmove(place, place + 1, (size_t)(tiles->order + tiles->ndim - 1 - place));
    tiles->order[tiles->ndim - 1] = (uint8_t)outermost;
}

bool tiles_plan(struct tiles *tiles, const opdock_job *job, const opdock_pointwise *plan) {
    opdock_loop loop;
    opdock_loop_plan(&loop, plan->arg, plan->operands);
    tiles->plan = plan;
    tiles->isa = isa_of(job);
    if (loop.ndim == 1 || !take_axes(tiles, &loop))
        return false;
    const int32_t first_row = first_row_axis(tiles);
    if (first_row < 0 && tiles->elements == 1 &&
        tiles->axes[0].length * out_unit(tiles) >= MAX_UNIT)
        return false;
    const int64_t capacity_units = TILE_STAGE_BYTES / tiles->unit;
    choose_tile_shape(tiles, first_row, capacity_units);
    if (tiles->sides[COLUMNS].count * tiles->sides[ROWS].count <
        least_of(MIN_TILE, capacity_units / 8)) {
        take_axes(tiles, &loop);
        choose_tile_shape(tiles, -1, capacity_units);
    }
    tiles->row_stride = tiles->sides[ROWS].axes ? tiles->axes[first_row].stride[SOURCE] : 0;
    align_side(tiles, COLUMNS, OUT);
    align_side(tiles, ROWS, SOURCE);
    const int64_t bytes = loop.count / tiles->elements * (tiles->unit + out_unit(tiles));
    tiles->stream = bytes >= job->flags[FLAG_STREAM_BYTES];
    if (tiles->stream && tiles->sides[ROWS].axes)
        overlap_columns(tiles);
    lay_out_stage(tiles);
    order_tiles(tiles);
    tiles->read_below = find_read_limit(tiles);
    tiles->tasks = least_of(tasks_for(job, bytes), tiles->count);
    if (tiles->tasks > 1 && !tiles->stream)
        split_tasks_by_output(tiles);
    return true;
}

void tiles_describe(const struct tiles *tiles, char *text, size_t capacity) {
    snprintf(text, capacity,
             "%" PRId64 " tiles of %" PRId64 " x %" PRId64 " units of %" PRId64 " bytes on %" PRId64
             " thread%s%s",
             tiles->count, tiles->sides[ROWS].count, tiles->sides[COLUMNS].count, tiles->unit,
             tiles->tasks, tiles->tasks == 1 ? "" : "s", tiles->stream ? ", streaming stores" : "");
}
