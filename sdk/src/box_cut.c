/* Cuts a copy into boxes. */
#include "box_parts.h"

enum { OUT = OPDOCK_BOX_OUT, SOURCE = OPDOCK_BOX_SOURCE };

/* A bit is set unless every start of a run has it clear. Axes before `first` lie within the run. */
static uint64_t starts_from(opdock_box *box, const opdock_box_request *request, int side,
                            int32_t first) {
    uint64_t starts = request->address[side];
    for (int32_t at = first; at < box->ndim; at++)
        starts |= (uint64_t)axis_at(box, side, at)->stride[side];
    return starts;
}

static int64_t alignment_of(uint64_t starts, int64_t most) {
    return (int64_t)1 << __builtin_ctzll(starts | (uint64_t)most);
}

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

/* Where the side's runs end: the first of its axes that a box does not span, or else the last. */
static int32_t cut_of(opdock_box *box, int side) {
    int32_t at = 0;
    while (at < box->ndim - 1 && axis_at(box, side, at)->extent == axis_at(box, side, at)->length)
        at++;
    return at;
}

static int64_t reach_of(opdock_box *box, const opdock_box_request *request, int side) {
    int64_t bytes = request->element_bytes[side];
    for (int32_t at = cut_of(box, side); at >= 0; at--)
        bytes *= axis_at(box, side, at)->extent;
    return side == OUT ? bytes * 8 : bytes * request->x_skew;
}

static void set_extent(opdock_box *box, opdock_box_axis *axis, int64_t extent) {
    box->elements = box->elements / axis->extent * (int32_t)extent;
    axis->extent = axis->step = (int32_t)extent;
}

/* Gives the side's cut all the room that is left, in equal parts that keep aligned runs aligned. */
static void fill_cut(opdock_box *box, const opdock_box_request *request, int side, int32_t room) {
    const int32_t at = cut_of(box, side);
    opdock_box_axis *axis = axis_at(box, side, at);
    const int64_t most = room / (box->elements / axis->extent);
    if (!most)
        return;
    const int64_t aligned =
        alignment_of(starts_from(box, request, side, at + 1), request->sector_bytes);
    int64_t unit = aligned / alignment_of((uint64_t)axis->stride[side], aligned);
    unit = unit * 2 <= most ? unit : 1;
    const int64_t parts = most >= axis->length ? 1 : divide_up(axis->length, most / unit * unit);
    const int64_t extent = divide_up(divide_up(axis->length, parts), unit) * unit;
    set_extent(box, axis, parts == 1 ? axis->length : extent);
}

/* Doubles the shorter run until the stages are full. A source with gaps takes more of its stage. */
static void grow(opdock_box *box, const opdock_box_request *request) {
    const int64_t pitch = size_of_stride(axis_at(box, SOURCE, 0)->stride[SOURCE]);
    const int32_t room = 2 * request->stage_bytes / (request->element_bytes[OUT] + (int32_t)pitch);
    int side = OUT;
    for (;;) {
        side = reach_of(box, request, SOURCE) < reach_of(box, request, OUT) ? SOURCE : OUT;
        opdock_box_axis *axis = axis_at(box, side, cut_of(box, side));
        const int64_t twice = 2 * (int64_t)axis->extent;
        const int64_t extent = twice < axis->length ? twice : axis->length;
        if (extent == axis->extent || box->elements / axis->extent * extent > room)
            break;
        set_extent(box, axis, extent);
    }
    fill_cut(box, request, side, room);
    fill_cut(box, request, !side, room);
    fill_cut(box, request, side, room);
}

/* A run of the source may have gaps of less than a vector, and may overlap itself. */
static void find_runs(opdock_box *box, const opdock_box_request *request, int index) {
    opdock_box_side *side = &box->sides[index];
    int64_t bytes = request->element_bytes[index];
    side->lead = 0;
    for (side->run_axes = 0; side->run_axes < box->ndim; side->run_axes++) {
        const opdock_box_axis *axis = axis_at(box, index, side->run_axes);
        const int64_t stride = axis->stride[index];
        const int64_t gap = size_of_stride(stride) - bytes;
        const bool near = index == OUT ? !gap : gap < request->device.vector_bytes;
        if (!near || axis->extent == 1)
            break;
        bytes += (axis->extent - 1) * size_of_stride(stride);
        side->lead += stride < 0 ? (int32_t)((axis->extent - 1) * -stride) : 0;
    }
    side->run_bytes = (int32_t)bytes;
    side->runs = 1;
    for (int32_t at = side->run_axes; at < box->ndim; at++)
        side->runs *= axis_at(box, index, at)->extent;
}

static uint64_t run_starts(opdock_box *box, const opdock_box_request *request, int index) {
    const opdock_box_side *side = &box->sides[index];
    uint64_t starts = starts_from(box, request, index, side->run_axes) | (uint64_t)side->lead;
    for (int32_t at = 0; at < side->run_axes; at++) {
        const opdock_box_axis *axis = axis_at(box, index, at);
        if (axis->extent < axis->length)
            starts |= (uint64_t)(axis->step * axis->stride[index]) |
                      (uint64_t)((axis->length - axis->extent) * axis->stride[index]);
    }
    return starts;
}

/* Two boxes that each write part of a sector cost more than a few elements read twice. */
static void place_seam(opdock_box *box, const opdock_box_request *request) {
    const int32_t run_axes = box->sides[OUT].run_axes;
    opdock_box_axis *axis = axis_at(box, OUT, run_axes ? run_axes - 1 : 0);
    const int64_t aligned = alignment_of(run_starts(box, request, OUT), request->sector_bytes);
    box->seam = 1;
    if (!run_axes || axis->extent == axis->length || aligned == request->sector_bytes)
        return;
    const int64_t overlap =
        divide_up(request->sector_bytes - alignment_of(starts_from(box, request, OUT, run_axes - 1),
                                                       request->sector_bytes),
                  axis->stride[OUT]);
    if (!request->x_halo || overlap * request->x_halo > axis->extent)
        return;
    box->seam = request->sector_bytes;
    const int64_t parts = divide_up(axis->length - overlap, axis->extent - overlap);
    set_extent(box, axis, divide_up(axis->length - overlap, parts) + overlap);
    axis->step = axis->extent - (int32_t)overlap;
}

static void order_grid(opdock_box *box, const opdock_box_request *request) {
    uint32_t taken = 0;
    int32_t count = 0;
    int side = request->x_order & 1 ? OUT : SOURCE;
    for (int32_t placed = 0; count < box->ndim; placed++) {
        for (int32_t at = 0; at < box->ndim; at++) {
            const uint8_t axis = box->sides[side].order[at];
            if (taken >> axis & 1)
                continue;
            taken |= 1U << axis;
            box->grid_order[count++] = axis;
            if (box->axes[axis].boxes > 1)
                break;
        }
        const int mode = request->x_order >> 1;
        if (mode == 0 || (mode == 2 && placed < 2) || (mode == 3 && placed < 1))
            side = !side;
    }
}

static void cut(opdock_box *box, const opdock_loop *loop, const opdock_box_request *request) {
    box->ndim = loop->ndim;
    box->elements = 1;
    for (int32_t axis = 0; axis < loop->ndim; axis++)
        box->axes[axis] = (opdock_box_axis){
            .length = loop->axes[axis].length,
            .stride = {loop->axes[axis].stride[OUT], loop->axes[axis].stride[SOURCE]},
            .extent = 1,
            .step = 1};
    order_axes(box);
    grow(box, request);
    find_runs(box, request, OUT);
    place_seam(box, request);
    for (int index = 0; index < OPDOCK_BOX_SIDES; index++) {
        const int64_t vector = request->device.vector_bytes;
        find_runs(box, request, index);
        const int64_t late = vector - alignment_of(run_starts(box, request, index), vector);
        box->sides[index].run_vectors =
            (int32_t)divide_up(late + box->sides[index].run_bytes, vector);
    }
    box->boxes = 1;
    for (opdock_box_axis *axis = box->axes; axis < box->axes + box->ndim; axis++) {
        axis->boxes = divide_up(axis->length - axis->extent, axis->step) + 1;
        box->boxes *= axis->boxes;
    }
    order_grid(box, request);
}

/* Short runs take far more of a stage than their elements do. */
void opdock_plan_box(opdock_box *box, const opdock_loop *loop, const opdock_box_request *request) {
    opdock_box_request smaller = *request;
    do {
        cut(box, loop, &smaller);
        opdock_box_stage(box, &smaller);
        smaller.stage_bytes /= 2;
    } while (box->shared_bytes > OPDOCK_BOX_MOST_SHARED(request->stage_bytes) && box->elements > 1);
}
