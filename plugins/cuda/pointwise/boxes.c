/* Plans and launches the boxed kernel: see boxed.cuh. */
#include "launch.h"

#include <opdock/sdk/picture.h>

#include <stdlib.h>

enum { OUT };

/* The shared memory to aim at for a box. Each input tensor after the first adds half of the flag's
 * size. A small call gets smaller boxes, so that every multiprocessor has several. */
static int32_t stage_bytes(const struct launch *launch, const opdock_job *job) {
    enum { MIN_STAGE = 2048, BOXES_PER_MULTIPROCESSOR = 4 };
    const opdock_pointwise *plan = &launch->plan;
    int64_t tensors = 0;
    int64_t bytes = 0;
    for (int side = 1; side < plan->operands; side++) {
        tensors += plan->arg[side]->count > 1;
        bytes += plan->arg[side]->count > 1 ? launch->box.element_bytes[side] : 0;
    }
    bytes = bytes > launch->box.element_bytes[OUT] ? bytes : launch->box.element_bytes[OUT];
    int64_t max_bytes = job->flags[FLAG_BOX_BYTES] * (tensors ? tensors + 1 : 2) / 2;
    max_bytes = OPDOCK_BOX_MOST_SHARED(max_bytes) < block_shared_limit(job)
                    ? max_bytes
                    : block_shared_limit(job) / OPDOCK_BOX_MOST_SHARED(1);
    int64_t stage = launch->loop.count * bytes / BOXES_PER_MULTIPROCESSOR /
                    opdock_cuda_of(job)->multiprocessors;
    stage = stage > MIN_STAGE ? stage : MIN_STAGE;
    return (int32_t)(stage < max_bytes ? stage : max_bytes);
}

const char *launch_plan_boxed(struct launch *launch, const opdock_job *job,
                              const struct kernels *kernels) {
    const opdock_pointwise *plan = &launch->plan;
    opdock_box_request *request = &launch->box;
    opdock_loop *loop = &launch->loop;
    launch->kernel = kernels->boxed;
    if (!launch->kernel.function)
        return "it has no kernel for this mix of dtypes";
    opdock_loop_plan(loop, plan->arg, plan->operands);
    *request = (opdock_box_request){.device = simt_of(job),
                                    .sides = plan->operands,
                                    .sector_bytes = SECTOR_BYTES,
                                    .threads = MAX_BOX_BLOCK,
                                    .vector_batch = BOX_VECTORS};
    for (int side = 0; side < plan->operands; side++) {
        const opdock_arg *arg = plan->arg[side];
        request->element_bytes[side] = opdock_type_size(plan->stored[side]);
        if (opdock_is_tensor(arg))
            request->address[side] = (uintptr_t)arg->first + (uintptr_t)loop->offset[side];
        if (side != OUT && arg->first == plan->arg[OUT]->first && opdock_is_tensor(arg) &&
            arg->value.as.tensor->data)
            return "an input is the output, and boxes overlap";
    }
    if (plan->op == OPDOCK_COPY && plan->stored[OUT] == plan->stored[1]) {
        request->element_bytes[OUT] = request->element_bytes[1] =
            opdock_widen_elements(loop, request);
        launch->kernel = boxed_copy_kernel(request->element_bytes[OUT]);
    }
    request->element_batch = launch->kernel.packs;
    request->stage_bytes = stage_bytes(launch, job);
    return opdock_box_refusal(loop, request);
}

static void fill_walk(struct box_walk *walk, const opdock_box_walk *planned) {
    walk->items = (uint32_t)planned->items;
    walk->digits = (uint32_t)planned->digits;
    walk->batch = (uint32_t)planned->batch;
    for (int32_t i = 0; i < planned->digits; i++) {
        walk->digit[i].length = (uint32_t)planned->digit[i].length;
        walk->digit[i].multiplier = opdock_box_multiplier(&planned->digit[i]);
    }
}

static struct run_offset run_offset_of(const opdock_box_offset *offset) {
    return (struct run_offset){(int32_t)offset->in[OPDOCK_BOX_STAGE],
                               (int32_t)offset->in[OPDOCK_BOX_RUN], offset->in[OPDOCK_BOX_MEMORY]};
}

static void fill_runs(struct box_runs *runs, const opdock_box_walk *planned) {
    fill_walk(&runs->walk, planned);
    for (int32_t i = 0; i < planned->digits; i++)
        runs->strides[i] = run_offset_of(&planned->digit[i].stride);
    for (int32_t i = 0; i < planned->batch; i++)
        runs->offsets[i] = run_offset_of(&planned->offsets[i]);
    opdock_flatten_box_batch(planned, runs->first_items, BOX_VECTORS);
}

/* Returns the address from which boxes must not prefetch. Loads may prefetch where an input has few
 * gaps, except in the box that starts highest: boxes are equal, so that one also ends highest. */
static uint64_t no_prefetch_from(const opdock_box *box, const opdock_box_request *request,
                                 int side) {
    enum { MIN_DENSE_BYTES = 2048 };
    int64_t dense_bytes = request->element_bytes[side];
    uint64_t highest = request->address[side] - (uint64_t)box->sides[side].lead;
    for (int32_t at = 0; at < box->ndim; at++) {
        const opdock_box_axis *axis = &box->axes[box->sides[side].order[at]];
        if (llabs(axis->stride[side]) < dense_bytes + SECTOR_BYTES)
            dense_bytes += (axis->length - 1) * llabs(axis->stride[side]);
        if (axis->stride[side] > 0)
            highest += (uint64_t)((axis->length - axis->extent) * axis->stride[side]);
    }
    return dense_bytes < MIN_DENSE_BYTES ? 0 : highest - (uint64_t)request->device.vector_bytes;
}

static void fill_side(struct box_side *side, const opdock_box *box,
                      const opdock_box_request *request, int index) {
    const opdock_box_side *planned = &box->sides[index];
    *side = (struct box_side){.no_prefetch_from = no_prefetch_from(box, request, index),
                              .run_bytes = planned->run_bytes,
                              .lead = planned->lead,
                              .origin = planned->origin};
    fill_runs(&side->vectors, &planned->vectors);
    opdock_flatten_box_side(box, index, side->grid_strides, side->turn_strides, side->turn_offsets);
}

opdock_status launch_run_boxed(const struct launch *launch, const opdock_job *job) {
    opdock_box box;
    struct {
        struct box_args box;
        struct box_side sides[OPDOCK_BOX_SIDES];
    } args;
    opdock_plan_box(&box, &launch->loop, &launch->box);
    args.box = (struct box_args){.common = common_args(launch)};
    args.box.common.ndim = (uint8_t)box.grid_axes;
    opdock_flatten_box_grid(&box, args.box.axes, &args.box.seam_axis, &args.box.step_bytes);
    fill_walk(&args.box.turn, &box.turn);
    fill_runs(&args.box.edges, &box.edges);
    for (int side = 0; side < launch->box.sides; side++) {
        fill_side(&args.sides[side], &box, &launch->box, side);
        if (box.sides[side].lead)
            args.box.common.at[side] -= box.sides[side].lead;
    }
    const struct grid grid = {box.boxes, box.threads, box.shared_bytes};
    return start_kernel(job, launch->kernel.function, &args, grid);
}

void launch_describe_boxed(const struct launch *launch, char *text, size_t capacity) {
    opdock_box box;
    opdock_plan_box(&box, &launch->loop, &launch->box);
    opdock_describe_box(&box, &launch->box, text, capacity);
}

size_t launch_draw_boxed(const struct launch *launch, char *svg, size_t capacity) {
    opdock_box box;
    opdock_plan_box(&box, &launch->loop, &launch->box);
    return opdock_draw_box(&box, &launch->box, "A box, in the order of the output.", svg, capacity);
}
