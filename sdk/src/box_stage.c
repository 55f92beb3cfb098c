/* Lays a box out in shared memory, and shares its turn among threads. */
#include "box_parts.h"

/* With fewer boxes, a search for padding takes longer than the conflicts would. */
enum { BOXES_WORTH_A_SEARCH = 1024 };

/* A batch takes the outermost axes, and of the next one the places a multiple of its length apart.
 */
static void split_items(opdock_box *box, int32_t room) {
    int32_t extent = 0;
    box->batch = 1;
    for (box->split = box->ndim - 1;; box->split--) {
        extent = axis_at(box, box->lanes_along, box->split)->extent;
        if (!box->split || box->batch * extent > room)
            break;
        box->batch *= extent;
    }
    box->split_length = (int32_t)divide_up(extent, room / box->batch);
    const int32_t slices = (int32_t)divide_up(extent, box->split_length);
    const int32_t inner = box->elements / box->batch / extent;
    box->items = inner * box->split_length;
    box->full_items = inner * (extent - (slices - 1) * box->split_length);
    box->short_batch = box->batch * (slices - 1);
    box->batch *= slices;
}

/* Runs follow each other in the lanes' order, the first with `padding` more between them. The
 * source's must not share a vector, since they are written whole. Returns where the stage ends. */
static int32_t lay_out(opdock_box *box, const opdock_box_request *request, int index,
                       int32_t padding) {
    const opdock_box_side *side = &box->sides[index];
    const int32_t vector = request->device.vector_bytes;
    const int32_t gap = index == OPDOCK_BOX_SOURCE ? vector - request->element_bytes[index] : 0;
    int32_t bytes = side->run_bytes;
    uint32_t in_run = 0;
    for (int32_t at = 0; at < side->run_axes; at++) {
        opdock_box_axis *axis = axis_at(box, index, at);
        axis->stage_stride[index] = (int32_t)axis->stride[index];
        in_run |= 1U << side->order[at];
    }
    for (int32_t at = 0; at < box->ndim; at++) {
        opdock_box_axis *axis = axis_at(box, box->lanes_along, at);
        if (axis->extent == 1 || in_run >> box->sides[box->lanes_along].order[at] & 1)
            continue;
        const int32_t least = bytes + gap + padding;
        axis->stage_stride[index] = least + (int32_t)((axis->stride[index] - least) & (vector - 1));
        bytes += (axis->extent - 1) * axis->stage_stride[index];
        padding = 0;
    }
    return side->origin + ((bytes + 2 * vector - 2) & -vector);
}

/* The offsets of the first `count` indices into the lanes' axes from `first` to `last`. */
static int32_t list_offsets(opdock_box *box, int index, int32_t first, int32_t last,
                            int32_t *offsets, int32_t count) {
    int32_t listed = 1;
    offsets[0] = 0;
    for (int32_t at = first; at <= last; at++) {
        const opdock_box_axis *axis = axis_at(box, box->lanes_along, at);
        const int32_t inner = listed;
        const int32_t end = inner * (at == box->split ? box->split_length : axis->extent);
        for (; listed < count && listed < end; listed++)
            offsets[listed] = offsets[listed - inner] + axis->stage_stride[index];
    }
    return listed;
}

static int32_t first_conflicts(opdock_box *box, const opdock_box_request *request, int index) {
    int32_t offsets[OPDOCK_MAX_SUBGROUP];
    const int32_t lanes =
        list_offsets(box, index, 0, box->split, offsets, request->device.subgroup_size);
    return opdock_conflict_degree(&request->device, offsets, lanes, request->element_bytes[index]);
}

/* Returns the sum of the two stages' conflict degrees. */
static int32_t try_lanes_along(opdock_box *box, const opdock_box_request *request,
                               int lanes_along) {
    const opdock_simt *device = &request->device;
    box->lanes_along = lanes_along;
    box->shared_bytes = 0;
    split_items(box, request->batch);
    for (int index = 0; index < OPDOCK_BOX_SIDES; index++) {
        opdock_box_side *side = &box->sides[index];
        int32_t most = box->boxes < BOXES_WORTH_A_SEARCH ? 2 * device->vector_bytes
                                                         : device->banks * device->bank_bytes;
        most = most < side->run_bytes / 2 ? most : side->run_bytes / 2 + device->vector_bytes;
        int32_t best = 0;
        side->origin = box->shared_bytes;
        side->conflicts = INT32_MAX;
        for (int32_t padding = 0; padding < most && side->conflicts > 1;
             padding += device->vector_bytes) {
            lay_out(box, request, index, padding);
            const int32_t conflicts = first_conflicts(box, request, index);
            best = conflicts < side->conflicts ? padding : best;
            side->conflicts = conflicts < side->conflicts ? conflicts : side->conflicts;
        }
        box->shared_bytes = lay_out(box, request, index, best);
    }
    return box->sides[0].conflicts + box->sides[1].conflicts;
}

/* The split axis's slices come last, since the final one may be short. */
static void list_batch(opdock_box *box, int index) {
    int32_t offsets[OPDOCK_BOX_BATCH];
    const int32_t whole =
        list_offsets(box, index, box->split + 1, box->ndim - 1, offsets, OPDOCK_BOX_BATCH);
    const int32_t slice =
        box->split_length * axis_at(box, box->lanes_along, box->split)->stage_stride[index];
    for (int32_t i = 0; i < OPDOCK_BOX_BATCH; i++) {
        if (i >= whole)
            offsets[i] = i < box->batch ? offsets[i - whole] + slice : 0;
        box->batch_offsets[i][index] = offsets[i];
    }
}

void opdock_box_stage(opdock_box *box, const opdock_box_request *request) {
    const int32_t along_out = try_lanes_along(box, request, OPDOCK_BOX_OUT);
    if (along_out > OPDOCK_BOX_SIDES &&
        try_lanes_along(box, request, OPDOCK_BOX_SOURCE) >= along_out)
        try_lanes_along(box, request, OPDOCK_BOX_OUT);
    for (int index = 0; index < OPDOCK_BOX_SIDES; index++)
        list_batch(box, index);
}
