/* Lays a box out in shared memory, and shares its work among threads. */
#include "box_internal.h"

#include <string.h>

/* With fewer boxes, a search for padding takes longer than the conflicts would. */
enum { MIN_BOXES_FOR_SEARCH = 1024, MIN_SUBGROUPS = 4 };

static void add_digit(opdock_box_walk *walk, int32_t length, opdock_box_offset stride) {
    if (length > 1)
        walk->digit[walk->digits++] = (opdock_box_digit){length, stride};
    walk->items *= length;
}

/* Appends a copy of the batch's first `count` offsets, moved by `place` steps of `stride`. */
static void add_to_batch(opdock_box_walk *walk, int32_t count, int32_t place,
                         opdock_box_offset stride, int32_t first_item) {
    for (int32_t old = 0; old < count; old++, walk->batch++) {
        walk->first_items[walk->batch] = first_item;
        for (int i = 0; i < OPDOCK_BOX_SIDES; i++)
            walk->offsets[walk->batch].in[i] = walk->offsets[old].in[i] + place * stride.in[i];
    }
}

/* Returns the length of the slices into which a batch cuts a digit, whose less significant digits
 * make `inner` items. Leaving room in the batch to slice those digits too may need fewer
 * threads. */
static int32_t slice_of(int32_t length, int32_t inner, int32_t max_batch, int32_t lanes) {
    enum { MAX_LEFT = 4 };
    int32_t best = (int32_t)divide_up(length, max_batch);
    int64_t fewest = (int64_t)best * divide_up(inner, max_batch / divide_up(length, best));
    for (int32_t left = 2; left <= min_i32(MAX_LEFT, min_i32(max_batch, inner / lanes)); left++) {
        const int32_t slice = (int32_t)divide_up(length, max_batch / left);
        const int64_t items = slice * divide_up(inner, left);
        if (items * 9 < fewest * 8) {
            best = slice;
            fewest = items;
        }
    }
    return best;
}

/* Moves work from the items into the batch, as equal slices of the most significant digits. A
 * digit's last slice moves back to fit. Outside the turn only the last remaining digit has slices,
 * so the items that would repeat a move are the lowest, and `first_items` can skip them. */
static void take_batch(opdock_box_walk *walk, const opdock_box_request *request, int32_t max_batch,
                       int32_t kept_digits, bool turn) {
    int32_t inner = walk->items;
    walk->batch = 1;
    walk->offsets[0] = (opdock_box_offset){{0}};
    walk->first_items[0] = 0;
    for (int32_t at = walk->digits - 1; at >= kept_digits && 2 * walk->batch <= max_batch; at--) {
        opdock_box_digit *digit = &walk->digit[at];
        const int32_t count = walk->batch;
        inner /= digit->length;
        const int32_t slice =
            slice_of(digit->length, inner, max_batch / count,
                     turn && at > kept_digits ? request->device.subgroup_size : INT32_MAX);
        for (int32_t place = slice; place < digit->length; place += slice) {
            const int32_t fitted = min_i32(place, digit->length - slice);
            add_to_batch(walk, count, fitted, digit->stride, turn ? 0 : (place - fitted) * inner);
        }
        walk->items = walk->items / digit->length * slice;
        digit->length = slice;
        if (slice == 1)
            memmove(digit, digit + 1, (size_t)(--walk->digits - at) * sizeof *digit);
    }
}

/* Makes a walk over the side's runs, which visits `places` positions in each, `bytes` apart. */
static void list_runs(opdock_box_walk *walk, opdock_box *box, int index, int32_t places,
                      int32_t bytes) {
    walk->items = 1;
    walk->digits = 0;
    add_digit(walk, places, (opdock_box_offset){{bytes, bytes, bytes}});
    for (int32_t at = box->sides[index].run_axes; at < box->ndim; at++) {
        const opdock_box_axis *axis = axis_at(box, index, at);
        add_digit(walk, axis->stride[index] ? axis->extent : 1,
                  (opdock_box_offset){{[OPDOCK_BOX_STAGE] = axis->stage_stride[index],
                                       [OPDOCK_BOX_MEMORY] = axis->stride[index]}});
    }
}

/* How the turn assigns lanes to elements: `across` lanes go along the source's first axis, and the
 * rest follow the axis order of side `along`. Where runs are whole vectors apart, a column of the
 * source lies in few banks, and only such a rectangle of lanes reaches all the banks. */
struct lanes {
    int along;
    int32_t across;
};

/* A digit of the turn: `length` positions along an axis, `step` elements apart. */
struct part {
    const opdock_box_axis *axis;
    int32_t length, step;
};

static struct part part_at(opdock_box *box, struct lanes lanes, int32_t at) {
    const opdock_box_axis *split = axis_at(box, box->source, 0);
    if (!at)
        return (struct part){split, lanes.across, 1};
    const opdock_box_axis *axis = axis_at(box, lanes.along, at - 1);
    return axis == split ? (struct part){axis, axis->extent / lanes.across, lanes.across}
                         : (struct part){axis, axis->extent, 1};
}

static void list_elements(opdock_box *box, struct lanes lanes) {
    box->turn.items = 1;
    box->turn.digits = 0;
    for (int32_t at = 0; at <= box->ndim; at++) {
        const struct part part = part_at(box, lanes, at);
        opdock_box_offset stride;
        for (int side = 0; side < OPDOCK_BOX_SIDES; side++)
            stride.in[side] = (int64_t)part.axis->stage_stride[side] * part.step;
        add_digit(&box->turn, part.length, stride);
    }
}

/* Sets the side's stage strides, and returns the stage's size. Runs follow each other in the lanes'
 * order, with `padding` more bytes between those along the first axis. An input's runs must not
 * share a vector, since vectors are written whole. */
static int32_t lay_out_stage(opdock_box *box, const opdock_box_request *request, int index,
                             struct lanes lanes, int32_t padding) {
    const int lanes_along = lanes.across > 1 && index != box->source ? box->source : lanes.along;
    const opdock_box_side *side = &box->sides[index];
    const int32_t vector = request->device.vector_bytes;
    const int32_t gap = index == OUT ? 0 : vector - request->element_bytes[index];
    int32_t bytes = side->run_bytes;
    uint32_t in_run = 0;
    for (int32_t at = 0; at < side->run_axes; at++) {
        opdock_box_axis *axis = axis_at(box, index, at);
        axis->stage_stride[index] = (int32_t)axis->stride[index];
        in_run |= 1U << side->order[at];
    }
    for (int32_t at = 0; at < box->ndim; at++) {
        opdock_box_axis *axis = axis_at(box, lanes_along, at);
        if (in_run >> box->sides[lanes_along].order[at] & 1)
            continue;
        axis->stage_stride[index] = 0;
        if (axis->extent == 1 || !axis->stride[index])
            continue;
        const int32_t start = bytes + gap + padding;
        axis->stage_stride[index] = start + (int32_t)((axis->stride[index] - start) & (vector - 1));
        bytes += (axis->extent - 1) * axis->stage_stride[index];
        padding = 0;
    }
    return (bytes + 2 * vector - 2) & -vector;
}

static int32_t first_conflicts(opdock_box *box, const opdock_box_request *request, int index,
                               struct lanes lanes) {
    int32_t offsets[OPDOCK_MAX_SUBGROUP];
    int32_t lane = 1;
    offsets[0] = 0;
    for (int32_t at = 0; at <= box->ndim; at++) {
        const struct part part = part_at(box, lanes, at);
        const int32_t inner = lane;
        for (; lane < request->device.subgroup_size && lane < inner * part.length; lane++)
            offsets[lane] = offsets[lane - inner] + part.axis->stage_stride[index] * part.step;
    }
    return opdock_conflict_degree(&request->device, offsets, lane, request->element_bytes[index]);
}

/* Finds the padding that has the fewest conflicts, and returns the stage's size. */
static int32_t choose_padding(opdock_box *box, const opdock_box_request *request, int index,
                              struct lanes lanes) {
    const opdock_simt *device = &request->device;
    opdock_box_side *side = &box->sides[index];
    const int32_t max_padding =
        min_i32(box->boxes < MIN_BOXES_FOR_SEARCH ? 2 * device->vector_bytes
                                                  : device->banks * device->bank_bytes,
                side->run_bytes / 4 + device->vector_bytes);
    int32_t best = 0;
    side->conflicts = INT32_MAX;
    for (int32_t padding = 0; padding < max_padding && side->conflicts > 1;
         padding += device->vector_bytes) {
        lay_out_stage(box, request, index, lanes, padding);
        const int32_t conflicts = first_conflicts(box, request, index, lanes);
        best = conflicts < side->conflicts ? padding : best;
        side->conflicts = min_i32(conflicts, side->conflicts);
    }
    return lay_out_stage(box, request, index, lanes, best);
}

/* Lays out the stages for these lanes, and returns the cost: one for each bank conflict, and one
 * for each quarter of shared memory over the target, since that memory is taken from the cache. */
static int32_t try_lanes(opdock_box *box, const opdock_box_request *request, struct lanes lanes) {
    const int32_t out_bytes = choose_padding(box, request, OUT, lanes);
    int32_t conflicts = box->sides[OUT].conflicts - 1;
    int32_t bytes = box->sides[OUT].origin = 0;
    for (int side = 1; side < request->sides; side++) {
        box->sides[side].origin = bytes;
        bytes += choose_padding(box, request, side, lanes);
        conflicts += box->sides[side].conflicts - 1;
    }
    box->shared_bytes = bytes > out_bytes ? bytes : out_bytes;
    const int32_t quarters = 4 * (box->shared_bytes - request->stage_bytes) / request->stage_bytes;
    return conflicts + (quarters > 0 ? quarters : 0);
}

/* Returns the cheapest assignment of lanes, and leaves the stages laid out for it. */
static struct lanes choose_lanes(opdock_box *box, const opdock_box_request *request) {
    const int32_t size = request->element_bytes[box->source];
    const int32_t word = size > request->device.bank_bytes ? size : request->device.bank_bytes;
    const int32_t across = request->device.vector_bytes / word;
    const bool splits = across > 1 && box->sides[box->source].order[0] &&
                        axis_at(box, box->source, 0)->extent % across == 0;
    const struct lanes choices[] = {{OUT, 1}, {box->source, 1}, {OUT, across}};
    int32_t cheapest = INT32_MAX;
    int best = 0;
    int tried = 0;
    for (; tried < (splits ? 3 : 2) && cheapest; tried++) {
        const int32_t cost = try_lanes(box, request, choices[tried]);
        best = cost < cheapest ? tried : best;
        cheapest = min_i32(cost, cheapest);
    }
    if (best != tried - 1)
        try_lanes(box, request, choices[best]);
    return choices[best];
}

void opdock_box_stage(opdock_box *box, const opdock_box_request *request) {
    const int32_t lanes = request->device.subgroup_size;
    const int32_t size = request->element_bytes[OUT];
    list_elements(box, choose_lanes(box, request));
    const int64_t per_thread = divide_up(box->elements, (int64_t)MIN_SUBGROUPS * lanes);
    take_batch(&box->turn, request, min_i32(request->element_batch, per_thread), 0, true);
    box->threads = (int32_t)divide_up(box->turn.items, lanes) * lanes;

    for (int index = 0; index < request->sides; index++) {
        opdock_box_side *side = &box->sides[index];
        list_runs(&side->vectors, box, index, side->run_vectors, request->device.vector_bytes);
        take_batch(&side->vectors, request, request->vector_batch, 0, false);
    }
    list_runs(&box->edges, box, OUT, 2 * request->sector_bytes / size, size);
    take_batch(&box->edges, request, request->vector_batch, 1, false);
    box->edges.items = box->has_edges ? box->edges.items : 0;
}
