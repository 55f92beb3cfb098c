/* Cuts a copy into tiles: see tiles.h. */
#include "tiles.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_UNIT = 1024, /* bytes of output; a longer row is a run by itself */
    SMALLEST_TILE =
        96 /* units, or an eighth of the stage; below this, columns take the rows' axes too */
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
           out_unit(tiles) < LONGEST_UNIT && tiles->axes[0].stride[OUT] == out_unit(tiles);
}

/* The axis that is nearest in the source, if that is not the output's first; or -1. */
static int32_t first_of_rows(const struct tiles *tiles) {
    int32_t nearest = -1;
    int64_t shortest = least_of(llabs(tiles->axes[0].stride[SOURCE]), tiles->unit + LINE_BYTES);
    for (int32_t i = 1; i < tiles->ndim; i++) {
        const int64_t stride = llabs(tiles->axes[i].stride[SOURCE]);
        nearest = stride && stride < shortest ? i : nearest;
        shortest = nearest == i ? stride : shortest;
    }
    return nearest;
}

/* Rows go upward in the source. */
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

/* Whether the side's last axis has more to give, or another continues its run. */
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

/* Doubles the side, or takes what is left of its axis, or returns false. */
static bool grow(struct tiles *tiles, int index, int64_t room) {
    struct tile_side *side = &tiles->sides[index];
    const int64_t most = least_of(LONGEST_SIDE, room / tiles->sides[!index].count);
    if (side->count >= most || !can_grow(tiles, index))
        return false;
    struct tile_axis *axis = last_axis(tiles, index);
    const int64_t step = least_of(least_of(2 * axis->step, axis->length), most / side->whole);
    const bool grew = step > axis->step;
    axis->step = step;
    side->count = side->whole * step;
    return grew;
}

static void cut(struct tiles *tiles, int32_t first_row, int64_t room) {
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
        grew = grow(tiles, shorter, room) || grow(tiles, !shorter, room);
    }
}

/* Where every run of a side lies alike in its cache lines, tiles meet at the start of one. */
static void align_side(struct tiles *tiles, int side, int in) {
    if (tiles->sides[side].axes != 1)
        return;
    struct tile_axis *axis = last_axis(tiles, side);
    const int64_t late = (int64_t)((uintptr_t)tiles->at[in] % LINE_BYTES);
    int64_t starts = axis->step * axis->stride[in];
    for (const struct tile_axis *other = tiles->axes; other < tiles->axes + tiles->ndim; other++)
        starts |= other == axis ? 0 : other->stride[in];
    if (axis->step < axis->length && starts % LINE_BYTES == 0 && late % axis->stride[in] == 0)
        axis->early = late / axis->stride[in];
}

/* A part of a line costs memory more than several whole ones. So where the output's runs start
 * anywhere in their lines, tiles overlap by one, and each run ends with the line that it is in. */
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

/* Rows that follow each other in the output do so in the stage. Others get an odd number of lines,
 * which spreads them over the cache. */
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

/* Tiles go in the source's order, so that each continues the runs of the last. */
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

/* Past an element of a source with no gaps lie only its own, up to its end. */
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

/* Threads that store into the same rows prefetch each other's lines, and must win them back. So the
 * output's outermost axis that is cut goes last and threads part along it, if it has enough tiles
 * to share out evenly. */
static void part_by_output(struct tiles *tiles) {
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
    const int32_t first_row = first_of_rows(tiles);
    if (first_row < 0 && tiles->elements == 1 &&
        tiles->axes[0].length * out_unit(tiles) >= LONGEST_UNIT)
        return false;
    const int64_t room = TILE_STAGE_BYTES / tiles->unit;
    cut(tiles, first_row, room);
    if (tiles->sides[COLUMNS].count * tiles->sides[ROWS].count <
        least_of(SMALLEST_TILE, room / 8)) {
        take_axes(tiles, &loop);
        cut(tiles, -1, room);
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
        part_by_output(tiles);
    return true;
}

void tiles_describe(const struct tiles *tiles, char *text, size_t capacity) {
    snprintf(text, capacity,
             "%" PRId64 " tiles of %" PRId64 " x %" PRId64 " units of %" PRId64 " bytes on %" PRId64
             " thread%s%s",
             tiles->count, tiles->sides[ROWS].count, tiles->sides[COLUMNS].count, tiles->unit,
             tiles->tasks, tiles->tasks == 1 ? "" : "s", tiles->stream ? ", streaming stores" : "");
}
