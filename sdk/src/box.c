/* Orders a call's axes and its boxes. */
#include "box_parts.h"

int32_t opdock_widen_elements(opdock_loop *loop, const opdock_box_request *request) {
    enum { SOURCE = 1 };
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

static bool is_sparse(const opdock_loop *loop, const opdock_box_request *request, int side) {
    bool sparse = false;
    for (int32_t axis = 0; axis < loop->ndim; axis++) {
        const int64_t stride = size_of_stride(loop->axes[axis].stride[side]);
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

/* Axes that broadcast go last. */
static void order_axes(opdock_box *box, int side) {
    uint8_t *order = box->sides[side].order;
    for (int32_t axis = 0; axis < box->ndim; axis++) {
        const uint64_t key = (uint64_t)size_of_stride(box->axes[axis].stride[side]) - 1;
        int32_t at = axis;
        for (; at && (uint64_t)size_of_stride(axis_at(box, side, at - 1)->stride[side]) - 1 > key;
             at--)
            order[at] = order[at - 1];
        order[at] = (uint8_t)axis;
    }
}

/* Of the inputs with the most elements, the one whose order leaves the output's soonest. */
static int32_t find_source(const opdock_box *box, const opdock_box_request *request) {
    int32_t source = 1;
    int64_t most = 0;
    int32_t soonest = 0;
    for (int32_t side = 1; side < request->sides; side++) {
        int64_t count = 1;
        int32_t leaves = box->ndim;
        for (int32_t at = box->ndim - 1; at >= 0; at--) {
            count *= box->axes[at].stride[side] ? box->axes[at].length : 1;
            leaves = box->sides[side].order[at] == at ? leaves : at;
        }
        if (count > most || (count == most && leaves < soonest)) {
            source = side;
            most = count;
            soonest = leaves;
        }
    }
    return source;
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
 * what they share. The side with the shorter runs so far goes on, unless that would keep the other,
 * whose runs are short too, waiting for long. */
static void order_grid(opdock_box *box, const opdock_box_request *request) {
    enum { NEAR_BYTES = 4 << 20, SHORT_RUN = 4096, FOR_THE_OUTPUT = 8 };
    const int64_t near = NEAR_BYTES / request->stage_bytes;
    uint32_t taken = 0;
    int64_t boxes = 1;
    for (box->grid_axes = 0;; box->grid_axes++) {
        int64_t bytes[] = {request->element_bytes[OUT], request->element_bytes[box->source]};
        const opdock_box_axis *next[] = {next_axis(box, OUT, taken, &bytes[0]),
                                         next_axis(box, box->source, taken, &bytes[1])};
        if (!next[0] || !next[1])
            return;
        int first = bytes[0] / FOR_THE_OUTPUT > bytes[1];
        if (boxes * next[first]->boxes > near && next[!first]->boxes < next[first]->boxes &&
            bytes[!first] < SHORT_RUN)
            first = !first;
        box->grid_order[box->grid_axes] = (uint8_t)(next[first] - box->axes);
        taken |= 1U << box->grid_order[box->grid_axes];
        boxes *= next[first]->boxes;
    }
}

/* Short runs take far more of a stage than their elements do. */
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
