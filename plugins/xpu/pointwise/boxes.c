/* Plans and launches the "boxed" kernel: see boxed.cl. */
#include "launch.h"

#include "pointwise_boxed_cl.h"

#include <opdock/sdk/picture.h>

#include <stdlib.h>

enum { OUT, SOURCE };
enum { SET_PACKS = SET_KERNEL_SPECIFIC, SET_IN_BUFFER };

static const char *const settings[] = {POINTWISE_SETTINGS, "PACKS", "IN_BUFFER", NULL};
static const char *const sources[] = {pointwise_boxed_cl, NULL};
static const struct kernel_def def = {"boxed", settings, sources, add_pointwise_sources};

struct boxes {
    struct variant variant;
    opdock_loop loop;
    opdock_box_request request;
    opdock_box box;
};

/* Merges elements that are adjacent in both tensors, up to the kernel's widest, of 8 bytes. */
static void widen_elements(struct boxes *boxes) {
    opdock_box_request *request = &boxes->request;
    request->device.vector_bytes = sizeof(uint64_t);
    const int32_t size = opdock_widen_elements(&boxes->loop, request);
    request->device.vector_bytes = VECTOR_BYTES;
    request->element_bytes[OUT] = request->element_bytes[SOURCE] = size;
    boxes->variant.settings[SET_SIZES] = size << 4 | size;
    boxes->variant.settings[SET_PACK] = VECTOR_BYTES / size;
}

/* The packs per work-item. A work-item holds all its results of the turn in registers: four packs,
 * or eight if a pack of the output is narrower than a vector. */
static int32_t packs_for(const struct variant *variant) {
    enum { FEW = 4, MANY = 8 };
    const int32_t pack = variant->settings[SET_PACK];
    return pack * element_size(variant, OUT) < VECTOR_BYTES && pack * MANY <= BOX_BATCH ? MANY
                                                                                        : FEW;
}

/* Sets the stage size and the batch. The work-group's size is fixed, so a box should have about as
 * many elements as the group can turn, and the batch should be short enough to keep every work-item
 * busy. */
static void size_request(struct boxes *boxes, int64_t max_bytes) {
    enum { EIGHTHS_FULL = 7 };
    opdock_box_request *request = &boxes->request;
    const int32_t *set = boxes->variant.settings;
    int64_t bytes = 0;
    for (int side = 1; side < request->sides; side++)
        bytes += set[SET_REPEATS] >> side & 1 ? 0 : request->element_bytes[side];
    bytes = bytes > request->element_bytes[OUT] ? bytes : request->element_bytes[OUT];
    const int64_t bytes_per_pack = bytes * request->threads * set[SET_PACK] * EIGHTHS_FULL / 8;
    request->stage_bytes = (int32_t)least_of(bytes_per_pack * set[SET_PACKS], max_bytes);
    int32_t packs = 1;
    while (packs * bytes_per_pack < request->stage_bytes)
        packs++;
    request->element_batch = packs * set[SET_PACK];
}

static const char *make_request(struct boxes *boxes, const struct call *call) {
    const opdock_pointwise *plan = &call->plan;
    opdock_box_request *request = &boxes->request;
    boxes->variant = variant_of(call, &def, scalar_operands(call));
    boxes->variant.group_size = group_size_from_flag(call->job, FLAG_BOX_GROUP);
    boxes->loop = call->loop;
    *request = (opdock_box_request){.device = simt_of(call->job),
                                    .sides = plan->operands,
                                    .sector_bytes = SECTOR_BYTES,
                                    .threads = boxes->variant.group_size,
                                    .vector_batch = BOX_VECTORS};
    if (call->loop.ndim == 1)
        return "the call is a single row";
    for (int side = 0; side < plan->operands; side++) {
        request->element_bytes[side] = element_size(&boxes->variant, side);
        request->address[side] = (uint64_t)(offset_of(plan->arg[side]) + call->loop.offset[side]);
        if (side != OUT && same_first_element(plan->arg[side], plan->arg[OUT]))
            return "an input is the output, and boxes overlap";
    }
    if (boxes->variant.settings[SET_FAMILY] == MOVE)
        widen_elements(boxes);
    boxes->variant.settings[SET_PACKS] = packs_for(&boxes->variant);
    size_request(boxes, least_of(call->job->flags[FLAG_BOX_BYTES],
                                 opdock_opencl_of(call->job)->local_bytes));
    if (request->threads < request->device.subgroup_size)
        return "a group would be smaller than a subgroup";
    return buffers_are_aligned(call) ? opdock_box_refusal(&boxes->loop, request) : UNALIGNED_BUFFER;
}

/* The bytes from a box's corner to past its highest vector. It also bounds the distance to the
 * lowest. */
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
    /* Aligning the local memory may take up to a vector. */
    const int32_t room = opdock_opencl_of(call->job)->local_bytes - VECTOR_BYTES;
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
        walk.multipliers[i] = opdock_box_multiplier(&planned->digit[i]);
    }
    return walk;
}

static struct run_offset run_offset_of(opdock_box_offset offset) {
    return (struct run_offset){(int32_t)offset.in[OPDOCK_BOX_STAGE],
                               (int32_t)offset.in[OPDOCK_BOX_RUN],
                               (int32_t)offset.in[OPDOCK_BOX_MEMORY]};
}

static struct box_runs runs_of(const opdock_box_walk *planned) {
    struct box_runs runs = {.walk = walk_of(planned)};
    for (int32_t i = 0; i < planned->digits; i++)
        runs.strides[i] = run_offset_of(planned->digit[i].stride);
    for (int32_t i = 0; i < planned->batch; i++)
        runs.offsets[i] = run_offset_of(planned->offsets[i]);
    opdock_flatten_box_batch(planned, runs.first_items, BOX_VECTORS);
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
    opdock_flatten_box_side(box, index, side.grid_strides, side.turn_strides, side.turn_offsets);
    return side;
}

static opdock_status run(const struct call *call) {
    struct boxes boxes;
    const opdock_box *box = &boxes.box;
    const char *refusal = plan_boxes(&boxes, call);
    if (refusal)
        return call->job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", refusal);
    struct launch launch = launch_of(call, boxes.variant);
    struct box_args args = {.common = common_args(call, &boxes.loop),
                            .batch = (uint32_t)box->turn.batch,
                            .turn = walk_of(&box->turn),
                            .edges = runs_of(&box->edges)};
    args.common.ndim = (uint32_t)box->grid_axes;
    opdock_flatten_box_grid(box, args.axes, &args.seam_axis, &args.step_bytes);
    for (int side = 0; side < call->plan.operands; side++) {
        args.sides[side] = side_of(box, side, launch.buffers[side]);
        args.common.offset[side] -= box->sides[side].lead;
    }
    launch.groups = box->boxes;
    launch.local_bytes = (size_t)box->shared_bytes;
    launch.args = &args;
    launch.args_bytes =
        offsetof(struct box_args, sides) + (size_t)call->plan.operands * sizeof *args.sides;
    launch.args_in_buffer = launch.args_bytes + sizeof launch.buffers >
                            (size_t)opdock_opencl_of(call->job)->parameter_bytes;
    launch.variant.settings[SET_IN_BUFFER] = launch.args_in_buffer;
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

const struct launcher boxed_launcher = {accepts, run, describe, draw};
