/* Chooses the shape of a call's boxes. */
#include "box_internal.h"

#include <math.h>

/* The overheads of a box, a run and a run's edges, as an equivalent number of bytes staged. Fitted
 * to random permutes on an H100, where halving or doubling any of them changes little. */
enum { BOX_COST = 6144, INPUT_RUN_COST = 48, OUT_RUN_COST = 64, EDGES_COST = 192 };
enum { MAX_ELEMENTS = 1 << 15, BOXES_PER_TRY = 256 };

/* ORs the side's address with its strides from axis `first` on, which gives the alignment of its
 * runs. Axes before `first` lie within the run. */
static uint64_t start_bits_from(opdock_box *box, const opdock_box_request *request, int side,
                                int32_t first) {
    uint64_t address_bits = request->address[side];
    for (int32_t at = first; at < box->ndim; at++)
        address_bits |= (uint64_t)axis_at(box, side, at)->stride[side];
    return address_bits;
}

/* Where the side's runs end: its first axis that a box does not span, or else its last axis. */
static int32_t first_cut_axis(opdock_box *box, int side) {
    int32_t at = 0;
    while (at < box->ndim - 1 && axis_at(box, side, at)->extent == axis_at(box, side, at)->length)
        at++;
    return at;
}

static void set_extent(opdock_box *box, opdock_box_axis *axis, int64_t extent) {
    box->elements = box->elements / axis->extent * (int32_t)extent;
    axis->extent = axis->step = (int32_t)extent;
}

/* Lengthens the side's runs until the box has `max_elements`. The last axis that this takes is cut
 * into equal parts that keep aligned runs aligned. */
static void grow_runs(opdock_box *box, const opdock_box_request *request, int side,
                      int32_t max_elements) {
    for (int32_t at = first_cut_axis(box, side); at < box->ndim; at++) {
        opdock_box_axis *axis = axis_at(box, side, at);
        const int64_t max_extent = max_elements / (box->elements / axis->extent);
        if (max_extent >= axis->length) {
            set_extent(box, axis, axis->length);
            continue;
        }
        const int64_t aligned =
            alignment_of(start_bits_from(box, request, side, at + 1), request->sector_bytes);
        int64_t unit = aligned / alignment_of((uint64_t)axis->stride[side], aligned);
        unit = unit <= max_extent ? unit : 1;
        const int64_t parts =
            max_extent ? divide_up(axis->length, max_extent / unit * unit) : axis->length;
        const int64_t extent = divide_up(divide_up(axis->length, parts), unit) * unit;
        set_extent(box, axis, extent > axis->extent ? extent : axis->extent);
        return;
    }
}

/* A run of an input may have gaps of less than a vector, and may overlap itself. */
static void find_runs(opdock_box *box, const opdock_box_request *request, int index) {
    opdock_box_side *side = &box->sides[index];
    int64_t bytes = request->element_bytes[index];
    side->lead = 0;
    for (side->run_axes = 0; side->run_axes < box->ndim; side->run_axes++) {
        const opdock_box_axis *axis = axis_at(box, index, side->run_axes);
        const int64_t stride = axis->stride[index];
        const int64_t gap = abs_stride(stride) - bytes;
        const bool joins_run = index == OUT ? !gap : gap < request->device.vector_bytes;
        if (!joins_run || axis->extent == 1)
            break;
        bytes += (axis->extent - 1) * abs_stride(stride);
        side->lead += stride < 0 ? (int32_t)((axis->extent - 1) * -stride) : 0;
    }
    side->run_bytes = (int32_t)bytes;
    side->runs = 1;
    for (int32_t at = side->run_axes; at < box->ndim && axis_at(box, index, at)->stride[index];
         at++)
        side->runs *= axis_at(box, index, at)->extent;
}

static uint64_t run_start_bits(opdock_box *box, const opdock_box_request *request, int index) {
    const opdock_box_side *side = &box->sides[index];
    uint64_t address_bits =
        start_bits_from(box, request, index, side->run_axes) | (uint64_t)side->lead;
    for (int32_t at = 0; at < side->run_axes; at++) {
        const opdock_box_axis *axis = axis_at(box, index, at);
        if (axis->extent < axis->length)
            address_bits |= (uint64_t)(axis->step * axis->stride[index]) |
                            (uint64_t)((axis->length - axis->extent) * axis->stride[index]);
    }
    return address_bits;
}

/* Overlaps boxes along the output's runs where they would share a sector. Two partial writes of a
 * sector cost more than reading a few elements twice. */
static void place_seam(opdock_box *box, const opdock_box_request *request) {
    const int32_t run_axes = box->sides[OUT].run_axes;
    opdock_box_axis *axis = axis_at(box, OUT, run_axes ? run_axes - 1 : 0);
    const int64_t aligned = alignment_of(run_start_bits(box, request, OUT), request->sector_bytes);
    box->seam_axis = -1;
    if (!run_axes || axis->extent == axis->length || aligned == request->sector_bytes)
        return;
    const int64_t overlap = divide_up(
        request->sector_bytes -
            alignment_of(start_bits_from(box, request, OUT, run_axes - 1), request->sector_bytes),
        axis->stride[OUT]);
    if (overlap * 3 > axis->extent || overlap * axis->stride[OUT] > EDGES_COST)
        return;
    box->seam_axis = run_axes - 1;
    const int64_t parts = divide_up(axis->length - overlap, axis->extent - overlap);
    set_extent(box, axis, divide_up(axis->length - overlap, parts) + overlap);
    axis->step = axis->extent - (int32_t)overlap;
}

/* Cuts boxes of up to `max_elements`, whose runs in the output have about `run` elements. */
static void cut(opdock_box *box, const opdock_box_request *request, int32_t max_elements,
                int32_t run) {
    box->elements = 1;
    for (opdock_box_axis *axis = box->axes; axis < box->axes + box->ndim; axis++)
        axis->extent = axis->step = 1;
    grow_runs(box, request, OUT, run);
    grow_runs(box, request, box->source, max_elements);
    grow_runs(box, request, OUT, max_elements);
    find_runs(box, request, OUT);
    place_seam(box, request);
    for (int side = 0; side < request->sides; side++)
        find_runs(box, request, side);
    box->has_edges = (run_start_bits(box, request, OUT) | (uint64_t)box->sides[OUT].run_bytes) &
                     (uint64_t)(request->sector_bytes - 1);
    box->boxes = 1;
    for (opdock_box_axis *axis = box->axes; axis < box->axes + box->ndim; axis++) {
        axis->boxes = divide_up(axis->length - axis->extent, axis->step) + 1;
        box->boxes *= axis->boxes;
    }
}

static double cost_of(const opdock_box *box, const opdock_box_request *request) {
    const int64_t sharing_edges = box->seam_axis < 0 ? 1 : box->axes[box->seam_axis].boxes;
    const int64_t out_run = OUT_RUN_COST + (box->has_edges ? EDGES_COST / sharing_edges : 0);
    int64_t cost = BOX_COST + box->sides[OUT].runs * out_run;
    for (int side = 1; side < request->sides; side++)
        cost += (int64_t)box->sides[side].runs * (INPUT_RUN_COST + box->sides[side].run_bytes);
    return (double)box->boxes * (double)cost;
}

/* The maximum number of elements in a box. An input with gaps takes more of its stage. */
static int32_t max_elements_of(opdock_box *box, const opdock_box_request *request) {
    int64_t bytes = 0;
    for (int side = 1; side < request->sides; side++)
        bytes += abs_stride(axis_at(box, side, 0)->stride[side]);
    bytes = bytes > request->element_bytes[OUT] ? bytes : request->element_bytes[OUT];
    return min_i32(MAX_ELEMENTS, divide_up(request->stage_bytes, bytes > 1 ? bytes : 1));
}

static int32_t approximate_sqrt(int32_t value) {
    int32_t root = 1 << (32 - __builtin_clz((unsigned)value)) / 2;
    return (root + value / root + 1) / 2;
}

/* Tries several lengths for the output's runs, near the side of a square box, and keeps the
 * cheapest. A larger call gets more tries. */
void opdock_box_cut(opdock_box *box, const opdock_box_request *request, int64_t count) {
    static const int32_t sixteenths[] = {20, 32, 14, 25, 48, 17, 11, 40, 64, 128, 8, 4};
    const int32_t max_elements = max_elements_of(box, request);
    const int32_t side = approximate_sqrt(max_elements);
    const int32_t tries =
        min_i32(count / max_elements / BOXES_PER_TRY, sizeof sixteenths / sizeof *sixteenths);
    int32_t best = sixteenths[0];
    double cheapest = INFINITY;
    for (int32_t i = 0; i < tries && tries > 1; i++) {
        cut(box, request, max_elements, min_i32(side * sixteenths[i] / 16, max_elements));
        const double cost = cost_of(box, request);
        best = cost < cheapest ? sixteenths[i] : best;
        cheapest = cost < cheapest ? cost : cheapest;
    }
    cut(box, request, max_elements, min_i32(side * best / 16, max_elements));
    for (int index = 0; index < request->sides; index++) {
        const int64_t vector = request->device.vector_bytes;
        const int64_t max_misalignment =
            vector - alignment_of(run_start_bits(box, request, index), vector);
        box->sides[index].run_vectors =
            (int32_t)divide_up(max_misalignment + box->sides[index].run_bytes, vector);
    }
}
