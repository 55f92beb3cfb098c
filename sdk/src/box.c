/* Orders a copy's axes and its boxes. */
#include "box_parts.h"

int32_t opdock_widen_elements(opdock_loop *loop, const opdock_box_request *request) {
    opdock_axis *axes = loop->axes;
    const int32_t size = request->element_bytes[OUT];
    if (axes[0].stride[OUT] != size || axes[0].stride[SOURCE] != size)
        return size;
    uint64_t starts =
        request->address[OUT] | request->address[SOURCE] | (uint64_t)(axes[0].length * size);
    for (int32_t axis = 1; axis < loop->ndim; axis++)
        starts |= (uint64_t)(axes[axis].stride[OUT] | axes[axis].stride[SOURCE]);
    const int64_t wide = alignment_of(starts, request->device.vector_bytes);
    loop->count /= wide / size;
    axes[0] = (opdock_axis){axes[0].length / (wide / size), {wide, wide}};
    if (axes[0].length == 1 && loop->ndim > 1 && axes[1].stride[OUT] == wide) {
        loop->ndim--;
        for (int32_t axis = 0; axis < loop->ndim; axis++)
            axes[axis] = axes[axis + 1];
    }
    return (int32_t)wide;
}

const char *opdock_box_refusal(const opdock_loop *loop, const opdock_box_request *request) {
    bool close = false;
    for (int32_t axis = 0; axis < loop->ndim; axis++) {
        const int64_t stride = size_of_stride(loop->axes[axis].stride[SOURCE]);
        close |= stride && stride <= request->device.vector_bytes;
    }
    if (loop->ndim > OPDOCK_BOX_AXES)
        return "it has too many axes";
    if (loop->axes[0].stride[OUT] != request->element_bytes[OUT])
        return "the output has no adjacent elements";
    return close ? NULL : "the source has no elements within a vector of each other";
}

/* Axes that broadcast go last. */
static void order_axes(opdock_box *box) {
    uint8_t *order = box->sides[SOURCE].order;
    for (int32_t axis = 0; axis < box->ndim; axis++) {
        const uint64_t key = (uint64_t)size_of_stride(box->axes[axis].stride[SOURCE]) - 1;
        int32_t at = axis;
        for (;
             at && (uint64_t)size_of_stride(axis_at(box, SOURCE, at - 1)->stride[SOURCE]) - 1 > key;
             at--)
            order[at] = order[at - 1];
        order[at] = box->sides[OUT].order[axis] = (uint8_t)axis;
    }
}

/* The first of the side's axes that has several boxes and is not taken, or NULL. Those before it
 * hold `bytes`. */
static opdock_box_axis *next_axis(opdock_box *box, int side, uint32_t taken, int64_t *bytes) {
    for (int32_t at = 0; at < box->ndim; at++) {
        opdock_box_axis *axis = axis_at(box, side, at);
        const bool open = axis->boxes > 1 && !(taken >> box->sides[side].order[at] & 1);
        *bytes *= open ? axis->extent : axis->length;
        if (open)
            return axis;
    }
    return NULL;
}

/* Boxes that meet in either tensor should run at about the same time, so that the cache still has
 * what they share. The side with the shorter runs so far goes on, unless that would keep the other
 * waiting for long. */
static void order_grid(opdock_box *box, const opdock_box_request *request) {
    enum { NEAR_BYTES = 4 << 20, FOR_THE_OUTPUT = 8 };
    const int64_t near = NEAR_BYTES / request->stage_bytes;
    uint32_t taken = 0;
    int64_t boxes = 1;
    for (box->grid_axes = 0;; box->grid_axes++) {
        int64_t bytes[] = {request->element_bytes[OUT], request->element_bytes[SOURCE]};
        const opdock_box_axis *next[] = {next_axis(box, OUT, taken, &bytes[OUT]),
                                         next_axis(box, SOURCE, taken, &bytes[SOURCE])};
        if (!next[OUT] || !next[SOURCE])
            return;
        int side = bytes[OUT] / FOR_THE_OUTPUT <= bytes[SOURCE] ? OUT : SOURCE;
        if (boxes * next[side]->boxes > near && next[!side]->boxes < next[side]->boxes)
            side = !side;
        box->grid_order[box->grid_axes] = (uint8_t)(next[side] - box->axes);
        taken |= 1U << box->grid_order[box->grid_axes];
        boxes *= next[side]->boxes;
    }
}

/* Short runs take far more of a stage than their elements do. */
void opdock_plan_box(opdock_box *box, const opdock_loop *loop, const opdock_box_request *request) {
    opdock_box_request smaller = *request;
    box->ndim = loop->ndim;
    for (int32_t axis = 0; axis < loop->ndim; axis++)
        box->axes[axis] = (opdock_box_axis){
            .length = loop->axes[axis].length,
            .stride = {loop->axes[axis].stride[OUT], loop->axes[axis].stride[SOURCE]}};
    order_axes(box);
    do {
        opdock_box_cut(box, &smaller, loop->count);
        opdock_box_stage(box, &smaller);
        smaller.stage_bytes -= (smaller.stage_bytes + 3) / 4;
    } while (box->elements > 1 &&
             (box->shared_bytes > OPDOCK_BOX_MOST_SHARED(request->stage_bytes) ||
              box->threads > request->threads));
    order_grid(box, request);
}
