/* The box planner's entry points: orders a call's axes and its boxes, and flattens the plan for a
 * kernel. */
#include "box_internal.h"

int32_t opdock_widen_elements(opdock_loop *loop, const opdock_box_request *request) {
    enum { SOURCE = 1 };
    opdock_axis *axes = loop->axes;
    const int32_t size = request->element_bytes[OUT];
    if (axes[0].stride[OUT] != size || axes[0].stride[SOURCE] != size)
        return size;
    uint64_t address_bits =
        request->address[OUT] | request->address[SOURCE] | (uint64_t)(axes[0].length * size);
    for (int32_t axis = 1; axis < loop->ndim; axis++)
        address_bits |= (uint64_t)(axes[axis].stride[OUT] | axes[axis].stride[SOURCE]);
    const int64_t wide = alignment_of(address_bits, request->device.vector_bytes);
    loop->count /= wide / size;
    axes[0] = (opdock_axis){axes[0].length / (wide / size), {wide, wide}};
    if (axes[0].length == 1 && loop->ndim > 1 && axes[1].stride[OUT] == wide) {
        loop->ndim--;
        for (int32_t axis = 0; axis < loop->ndim; axis++)
            axes[axis] = axes[axis + 1];
    }
    return (int32_t)wide;
}

static bool is_sparse(const opdock_loop *loop, const opdock_box_request *request, int side) {
    bool sparse = false;
    for (int32_t axis = 0; axis < loop->ndim; axis++) {
        const int64_t stride = abs_stride(loop->axes[axis].stride[side]);
        if (stride && stride <= request->device.vector_bytes)
            return false;
        sparse |= stride != 0;
    }
    return sparse;
}

const char *opdock_box_refusal(const opdock_loop *loop, const opdock_box_request *request) {
    if (loop->ndim > OPDOCK_BOX_AXES)
        return "it has too many axes";
    if (loop->axes[0].stride[OUT] != request->element_bytes[OUT])
        return "the output has no adjacent elements";
    for (int side = 1; side < request->sides; side++)
        if (is_sparse(loop, request, side))
            return "an input has no elements within a vector of each other";
    return NULL;
}

/* Sorts the side's axes by the size of their strides. Broadcast axes go last. */
static void order_axes(opdock_box *box, int side) {
    uint8_t *order = box->sides[side].order;
    for (int32_t axis = 0; axis < box->ndim; axis++) {
        const uint64_t key = (uint64_t)abs_stride(box->axes[axis].stride[side]) - 1;
        int32_t at = axis;
        for (; at && (uint64_t)abs_stride(axis_at(box, side, at - 1)->stride[side]) - 1 > key; at--)
            order[at] = order[at - 1];
        order[at] = (uint8_t)axis;
    }
}

/* Of the inputs with the most elements, returns the one whose axis order departs earliest from the
 * output's. */
static int32_t find_source(const opdock_box *box, const opdock_box_request *request) {
    int32_t source = 1;
    int64_t max_count = 0;
    int32_t earliest = 0;
    for (int32_t side = 1; side < request->sides; side++) {
        int64_t count = 1;
        int32_t diverges_at = box->ndim;
        for (int32_t at = box->ndim - 1; at >= 0; at--) {
            count *= box->axes[at].stride[side] ? box->axes[at].length : 1;
            diverges_at = box->sides[side].order[at] == at ? diverges_at : at;
        }
        if (count > max_count || (count == max_count && diverges_at < earliest)) {
            source = side;
            max_count = count;
            earliest = diverges_at;
        }
    }
    return source;
}

/* Returns the side's first axis that has several boxes and is not in `taken`, or NULL. Multiplies
 * `bytes` by the lengths of the axes before it, and by its extent. */
static opdock_box_axis *next_axis(opdock_box *box, int side, uint32_t taken, int64_t *bytes) {
    for (int32_t at = 0; at < box->ndim; at++) {
        opdock_box_axis *axis = axis_at(box, side, at);
        const bool available = axis->boxes > 1 && !(taken >> box->sides[side].order[at] & 1);
        *bytes *= available ? axis->extent : axis->length;
        if (available)
            return axis;
    }
    return NULL;
}

/* Orders the grid's axes. Boxes that are adjacent in either tensor should run at about the same
 * time, so that the cache still has the lines that they share. The next axis comes from the side
 * whose runs are shorter so far, unless the other side's are short too and it would wait for too
 * many boxes. */
static void order_grid(opdock_box *box, const opdock_box_request *request) {
    enum { NEAR_BYTES = 4 << 20, SHORT_RUN = 4096, OUTPUT_WEIGHT = 8 };
    const int64_t near_boxes = NEAR_BYTES / request->stage_bytes;
    uint32_t taken = 0;
    int64_t boxes = 1;
    for (box->grid_axes = 0;; box->grid_axes++) {
        int64_t bytes[] = {request->element_bytes[OUT], request->element_bytes[box->source]};
        const opdock_box_axis *next[] = {next_axis(box, OUT, taken, &bytes[0]),
                                         next_axis(box, box->source, taken, &bytes[1])};
        if (!next[0] || !next[1])
            return;
        int first = bytes[0] / OUTPUT_WEIGHT > bytes[1];
        if (boxes * next[first]->boxes > near_boxes && next[!first]->boxes < next[first]->boxes &&
            bytes[!first] < SHORT_RUN)
            first = !first;
        box->grid_order[box->grid_axes] = (uint8_t)(next[first] - box->axes);
        taken |= 1U << box->grid_order[box->grid_axes];
        boxes *= next[first]->boxes;
    }
}

/* Plans again with smaller stages until the box fits, since short runs take far more of a stage
 * than their elements do. */
void opdock_plan_box(opdock_box *box, const opdock_loop *loop, const opdock_box_request *request) {
    opdock_box_request smaller = *request;
    box->ndim = loop->ndim;
    for (int32_t axis = 0; axis < loop->ndim; axis++) {
        box->axes[axis] = (opdock_box_axis){.length = loop->axes[axis].length};
        for (int side = 0; side < request->sides; side++)
            box->axes[axis].stride[side] = loop->axes[axis].stride[side];
    }
    for (int side = 0; side < request->sides; side++)
        order_axes(box, side);
    box->source = find_source(box, request);
    do {
        opdock_box_cut(box, &smaller, loop->count);
        opdock_box_stage(box, &smaller);
        smaller.stage_bytes -= (smaller.stage_bytes + 3) / 4;
    } while (box->elements > 1 &&
             (box->shared_bytes > OPDOCK_BOX_MOST_SHARED(request->stage_bytes) ||
              box->threads > request->threads));
    order_grid(box, request);
}

void opdock_flatten_box_grid(const opdock_box *box, opdock_box_grid_axis *axes, int32_t *seam_axis,
                             int32_t *step_bytes) {
    *seam_axis = -1;
    *step_bytes = 0;
    for (int32_t i = 0; i < box->grid_axes; i++) {
        const opdock_box_axis *axis = &box->axes[box->grid_order[i]];
        const int64_t back = (axis->boxes - 1) * axis->step + axis->extent - axis->length;
        axes[i] = (opdock_box_grid_axis){opdock_divisor_of(axis->boxes), (uint32_t)axis->step,
                                         (uint32_t)back};
        if (box->grid_order[i] == box->seam_axis) {
            *seam_axis = i;
            *step_bytes = (int32_t)(axis->step * axis->stride[OUT]);
        }
    }
}

void opdock_flatten_box_side(const opdock_box *box, int side, int64_t *grid_strides,
                             int32_t *turn_strides, int32_t *turn_offsets) {
    for (int32_t i = 0; i < box->grid_axes; i++)
        grid_strides[i] = box->axes[box->grid_order[i]].stride[side];
    for (int32_t i = 0; i < box->turn.digits; i++)
        turn_strides[i] = (int32_t)box->turn.digit[i].stride.in[side];
    for (int32_t i = 0; i < box->turn.batch; i++)
        turn_offsets[i] = (int32_t)box->turn.offsets[i].in[side];
}

void opdock_flatten_box_batch(const opdock_box_walk *walk, uint32_t *first_items,
                              int32_t capacity) {
    for (int32_t i = 0; i < capacity; i++)
        first_items[i] = i < walk->batch ? (uint32_t)walk->first_items[i] : UINT32_MAX;
}
