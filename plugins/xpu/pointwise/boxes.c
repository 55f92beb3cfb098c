/* "boxed": see boxed.cl. */
#include "ways.h"

#include "pointwise_boxed_cl.h"

#include <opdock/sdk/picture.h>

#include <stdlib.h>

enum { OUT, SOURCE };
enum { SET_PACKS = SET_OWN, SET_IN_BUFFER };

static const char *const settings[] = {POINTWISE_SETTINGS, "PACKS", "IN_BUFFER", NULL};
static const char *const texts[] = {pointwise_boxed_cl, NULL};
static const struct recipe recipe = {"boxed", settings, texts, add_pointwise_texts};

struct boxes {
    struct variant variant;
    opdock_loop loop;
    opdock_box_request request;
    opdock_box box;
};

/* Elements that stay neighbours go as one, up to the widest that a kernel has. */
static void widen(struct boxes *boxes) {
    opdock_box_request *request = &boxes->request;
    request->device.vector_bytes = sizeof(uint64_t);
    const int32_t size = opdock_widen_elements(&boxes->loop, request);
    request->device.vector_bytes = VECTOR_BYTES;
    request->element_bytes[OUT] = request->element_bytes[SOURCE] = size;
    boxes->variant.settings[SET_SIZES] = size << 4 | size;
    boxes->variant.settings[SET_PACK] = VECTOR_BYTES / size;
}

/* A thread holds the results of its whole turn: four vectors of them, or twice the packs where
 * they are narrow. */
static int32_t packs_for(const struct variant *variant) {
    enum { FEW = 4, MANY = 8 };
    const int32_t pack = variant->settings[SET_PACK];
    return pack * size_of(variant, OUT) < VECTOR_BYTES && pack * MANY <= BOX_BATCH ? MANY : FEW;
}

/* A group has a fixed size. So a box is to have about as many elements as it can turn, and the
 * batch is to be no longer than keeps all of it at work. */
static void size_request(struct boxes *boxes, int64_t most_bytes) {
    enum { EIGHTHS_FULL = 7 };
    opdock_box_request *request = &boxes->request;
    const int32_t *set = boxes->variant.settings;
    int64_t bytes = 0;
    for (int side = 1; side < request->sides; side++)
        bytes += set[SET_REPEATS] >> side & 1 ? 0 : request->element_bytes[side];
    bytes = bytes > request->element_bytes[OUT] ? bytes : request->element_bytes[OUT];
    const int64_t for_each_pack = bytes * request->threads * set[SET_PACK] * EIGHTHS_FULL / 8;
    request->stage_bytes = (int32_t)least(for_each_pack * set[SET_PACKS], most_bytes);
    int32_t packs = 1;
    while (packs * for_each_pack < request->stage_bytes)
        packs++;
    request->element_batch = packs * set[SET_PACK];
}

static const char *make_request(struct boxes *boxes, const struct call *call) {
    const opdock_pointwise *plan = &call->plan;
    opdock_box_request *request = &boxes->request;
    boxes->variant = variant_of(call, &recipe, numbers_of(call));
    boxes->variant.group_size = group_size_by(call->job, FLAG_BOX_GROUP);
    boxes->loop = call->loop;
    *request = (opdock_box_request){.device = simt_of(call->job),
                                    .sides = plan->operands,
                                    .sector_bytes = SECTOR_BYTES,
                                    .threads = boxes->variant.group_size,
                                    .vector_batch = BOX_VECTORS};
    if (call->loop.ndim == 1)
        return "the call is a single row";
    for (int side = 0; side < plan->operands; side++) {
        request->element_bytes[side] = size_of(&boxes->variant, side);
        request->address[side] = (uint64_t)(offset_of(plan->arg[side]) + call->loop.offset[side]);
        if (side != OUT && start_together(plan->arg[side], plan->arg[OUT]))
            return "an input is the output, and boxes overlap";
    }
    if (boxes->variant.settings[SET_FAMILY] == MOVE)
        widen(boxes);
    boxes->variant.settings[SET_PACKS] = packs_for(&boxes->variant);
    size_request(boxes,
                 least(call->job->flags[FLAG_BOX_BYTES], opdock_opencl_of(call->job)->local_bytes));
    if (request->threads < request->device.subgroup_size)
        return "a group would be smaller than a subgroup";
    return buffers_are_aligned(call) ? opdock_box_refusal(&boxes->loop, request) : UNALIGNED_BUFFER;
}

/* From a box's corner to past its highest vector, and at least as far as to its lowest. */
static int64_t reach_of(const opdock_box *box, int side) {
    int64_t reach = 2 * (int64_t)SECTOR_BYTES;
    for (const opdock_box_axis *axis = box->axes; axis < box->axes + box->ndim; axis++)
        reach += (axis->extent - 1) * llabs(axis->stride[side]);
    return reach;
}

static const char *plan_boxes(struct boxes *boxes, const struct call *call) {
    const opdock_box *box = &boxes->box;
    const char *refusal = make_request(boxes, call);
    if (refusal || !boxes->loop.count)
        return refusal;
    const int32_t room = opdock_opencl_of(call->job)->local_bytes - VECTOR_BYTES; /* to align it */
    opdock_plan_box(&boxes->box, &boxes->loop, &boxes->request);
    if (box->shared_bytes > room) {
        size_request(boxes, room / OPDOCK_BOX_MOST_SHARED(1));
        opdock_plan_box(&boxes->box, &boxes->loop, &boxes->request);
    }
    bool fits = box->grid_axes <= BOX_AXES && box->turn.digits <= BOX_DIGITS &&
                box->edges.digits <= BOX_DIGITS && box->boxes <= INT32_MAX / boxes->request.threads;
    for (int side = 0; side < boxes->request.sides; side++)
        fits &= box->sides[side].vectors.digits <= BOX_DIGITS && reach_of(box, side) <= INT32_MAX;
    return fits ? NULL : "it needs 64-bit indices or more axes";
}

static struct box_walk walk_of(const opdock_box_walk *planned) {
    struct box_walk walk = {.items = (uint32_t)planned->items, .digits = (uint32_t)planned->digits};
    for (int32_t i = 0; i < planned->digits; i++) {
        walk.lengths[i] = (uint32_t)planned->digit[i].length;
        walk.multipliers[i] = UINT32_MAX / walk.lengths[i] + 1;
    }
    return walk;
}

static struct spot spot_of(opdock_box_offset offset) {
    return (struct spot){(int32_t)offset.in[OPDOCK_BOX_STAGE], (int32_t)offset.in[OPDOCK_BOX_RUN],
                         (int32_t)offset.in[OPDOCK_BOX_MEMORY]};
}

/* What the plan leaves of the kernel's batch is for no item. */
static struct box_runs runs_of(const opdock_box_walk *planned) {
    struct box_runs runs = {.walk = walk_of(planned)};
    for (int32_t i = 0; i < planned->digits; i++)
        runs.strides[i] = spot_of(planned->digit[i].stride);
    for (int32_t i = 0; i < BOX_VECTORS; i++) {
        runs.first_items[i] = i < planned->batch ? (uint32_t)planned->first_items[i] : UINT32_MAX;
        if (i < planned->batch)
            runs.offsets[i] = spot_of(planned->offsets[i]);
    }
    return runs;
}

static struct box_side side_of(const opdock_box *box, int index, cl_mem buffer) {
    const opdock_box_side *planned = &box->sides[index];
    struct box_side side = {.buffer_bytes = (int64_t)buffer_bytes(buffer),
                            .reach = (int32_t)reach_of(box, index),
                            .run_bytes = planned->run_bytes,
                            .lead = planned->lead,
                            .origin = planned->origin,
                            .vectors = runs_of(&planned->vectors)};
    for (int32_t i = 0; i < box->grid_axes; i++)
        side.grid_strides[i] = box->axes[box->grid_order[i]].stride[index];
    for (int32_t i = 0; i < box->turn.batch; i++)
        side.turn_offsets[i] = (int32_t)box->turn.offsets[i].in[index];
    for (int32_t i = 0; i < box->turn.digits; i++)
        side.turn_strides[i] = (int32_t)box->turn.digit[i].stride.in[index];
    return side;
}

static opdock_status run(const struct call *call) {
    struct boxes boxes;
    const opdock_box *box = &boxes.box;
    const char *refusal = plan_boxes(&boxes, call);
    if (refusal)
        return call->job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", refusal);
    struct launch launch = launch_of(call, boxes.variant);
    struct box_work all = {.work = work_of(call, &boxes.loop),
                           .seam_axis = -1,
                           .batch = (uint32_t)box->turn.batch,
                           .turn = walk_of(&box->turn),
                           .edges = runs_of(&box->edges)};
    all.work.ndim = (uint32_t)box->grid_axes;
    for (int32_t i = 0; i < box->grid_axes; i++) {
        const opdock_box_axis *axis = &box->axes[box->grid_order[i]];
        const int64_t last = axis->length - axis->extent;
        all.axes[i] = (struct box_axis){opdock_divisor_of(axis->boxes), (uint32_t)axis->step,
                                        (uint32_t)((axis->boxes - 1) * axis->step - last)};
        all.seam_axis = box->grid_order[i] == box->seam_axis ? i : all.seam_axis;
    }
    if (box->seam_axis >= 0)
        all.step_bytes =
            (int32_t)(box->axes[box->seam_axis].step * box->axes[box->seam_axis].stride[OUT]);
    for (int side = 0; side < call->plan.operands; side++) {
        all.sides[side] = side_of(box, side, launch.buffers[side]);
        all.work.offset[side] -= box->sides[side].lead;
    }
    launch.groups = box->boxes;
    launch.local_bytes = (size_t)box->shared_bytes;
    launch.work = &all;
    launch.work_bytes =
        offsetof(struct box_work, sides) + (size_t)call->plan.operands * sizeof *all.sides;
    launch.work_in_buffer = launch.work_bytes + sizeof launch.buffers >
                            (size_t)opdock_opencl_of(call->job)->parameter_bytes;
    launch.variant.settings[SET_IN_BUFFER] = launch.work_in_buffer;
    return launch_kernel(call->job, call->job->state, &launch);
}

static const char *accepts(const struct call *call) {
    struct boxes boxes;
    return plan_boxes(&boxes, call);
}

static size_t describe(const struct call *call, char *text, size_t capacity) {
    struct boxes boxes;
    return plan_boxes(&boxes, call)
               ? 0
               : opdock_describe_box(&boxes.box, &boxes.request, text, capacity);
}

static size_t draw(const struct call *call, char *svg, size_t capacity) {
    struct boxes boxes;
    return plan_boxes(&boxes, call)
               ? 0
               : opdock_draw_box(&boxes.box, &boxes.request, "A box, in the order of the output.",
                                 svg, capacity);
}

const struct way way_boxed = {accepts, run, describe, draw};
