/* Lays a call out over boxes: see boxed.cuh. */
#include "ways.h"

#include <opdock/sdk/picture.h>

#include <stdlib.h>

enum { OUT };

/* Each further tensor adds half to the stages, and a small call has them smaller. */
static int32_t stage_bytes(const struct launch *launch, const opdock_job *job) {
    enum { LEAST_STAGE = 2048, BOXES_FOR_EACH_MULTIPROCESSOR = 4 };
    const opdock_pointwise *plan = &launch->plan;
    int64_t tensors = 0;
    int64_t bytes = 0;
    for (int side = 1; side < plan->operands; side++) {
        tensors += plan->arg[side]->count > 1;
        bytes += plan->arg[side]->count > 1 ? launch->box.element_bytes[side] : 0;
    }
    bytes = bytes > launch->box.element_bytes[OUT] ? bytes : launch->box.element_bytes[OUT];
    int64_t most = job->flags[FLAG_BOX_BYTES] * (tensors ? tensors + 1 : 2) / 2;
    most = OPDOCK_BOX_MOST_SHARED(most) < block_shared_limit(job)
               ? most
               : block_shared_limit(job) / OPDOCK_BOX_MOST_SHARED(1);
    int64_t stage = launch->loop.count * bytes / BOXES_FOR_EACH_MULTIPROCESSOR /
                    opdock_cuda_of(job)->multiprocessors;
    stage = stage > LEAST_STAGE ? stage : LEAST_STAGE;
    return (int32_t)(stage < most ? stage : most);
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
        walk->digit[i].multiplier = UINT32_MAX / walk->digit[i].length + 1;
    }
}

static struct run_offset along_runs(const opdock_box_offset *offset) {
    return (struct run_offset){(int32_t)offset->in[OPDOCK_BOX_STAGE],
                               (int32_t)offset->in[OPDOCK_BOX_RUN], offset->in[OPDOCK_BOX_MEMORY]};
}

/* The kernel takes a whole batch, so what is left of one is for no item. */
static void fill_runs(struct box_runs *runs, const opdock_box_walk *planned) {
    fill_walk(&runs->walk, planned);
    for (int32_t i = 0; i < planned->digits; i++)
        runs->strides[i] = along_runs(&planned->digit[i].stride);
    for (int32_t i = 0; i < planned->batch; i++)
        runs->offsets[i] = along_runs(&planned->offsets[i]);
    for (int32_t i = 0; i < BOX_VECTORS; i++)
        runs->first_items[i] = i < planned->batch ? (uint32_t)planned->first_items[i] : UINT32_MAX;
}

/* Loads may fetch ahead where an input has few gaps, but not for the box that starts highest: boxes
 * are equal, so that one ends highest too. */
static uint64_t careful_from(const opdock_box *box, const opdock_box_request *request, int side) {
    enum { LEAST_STRETCH = 2048 };
    int64_t stretch = request->element_bytes[side];
    uint64_t highest = request->address[side] - (uint64_t)box->sides[side].lead;
    for (int32_t at = 0; at < box->ndim; at++) {
        const opdock_box_axis *axis = &box->axes[box->sides[side].order[at]];
        if (llabs(axis->stride[side]) < stretch + SECTOR_BYTES)
            stretch += (axis->length - 1) * llabs(axis->stride[side]);
        if (axis->stride[side] > 0)
            highest += (uint64_t)((axis->length - axis->extent) * axis->stride[side]);
    }
    return stretch < LEAST_STRETCH ? 0 : highest - (uint64_t)request->device.vector_bytes;
}

static void fill_side(struct box_side *side, const opdock_box *box,
                      const opdock_box_request *request, int index) {
    const opdock_box_side *planned = &box->sides[index];
    *side = (struct box_side){.careful_from = careful_from(box, request, index),
                              .run_bytes = planned->run_bytes,
                              .lead = planned->lead,
                              .origin = planned->origin};
    fill_runs(&side->vectors, &planned->vectors);
    for (int32_t i = 0; i < box->turn.digits; i++)
        side->turn_strides[i] = (int32_t)box->turn.digit[i].stride.in[index];
    for (int32_t i = 0; i < box->turn.batch; i++)
        side->turn_offsets[i] = (int32_t)box->turn.offsets[i].in[index];
    for (int32_t i = 0; i < box->grid_axes; i++)
        side->grid_strides[i] = box->axes[box->grid_order[i]].stride[index];
}

static void fill_grid(struct box_work *work, const opdock_box *box) {
    work->seam_axis = -1;
    work->work.ndim = (uint8_t)box->grid_axes;
    for (int32_t i = 0; i < box->grid_axes; i++) {
        const opdock_box_axis *axis = &box->axes[box->grid_order[i]];
        const int64_t back = (axis->boxes - 1) * axis->step + axis->extent - axis->length;
        work->axes[i] =
            (struct box_axis){opdock_divisor_of(axis->boxes), (uint32_t)axis->step, (uint32_t)back};
        if (box->grid_order[i] == box->seam_axis) {
            work->seam_axis = i;
            work->step_bytes = (int32_t)(axis->step * axis->stride[OUT]);
        }
    }
}

opdock_status launch_run_boxed(const struct launch *launch, const opdock_job *job) {
    opdock_box box;
    struct {
        struct box_work box;
        struct box_side sides[OPDOCK_BOX_SIDES];
    } all;
    opdock_plan_box(&box, &launch->loop, &launch->box);
    all.box = (struct box_work){.work = launch_work(launch)};
    fill_grid(&all.box, &box);
    fill_walk(&all.box.turn, &box.turn);
    fill_runs(&all.box.edges, &box.edges);
    for (int side = 0; side < launch->box.sides; side++) {
        fill_side(&all.sides[side], &box, &launch->box, side);
        if (box.sides[side].lead)
            all.box.work.at[side] -= box.sides[side].lead;
    }
    const struct grid grid = {box.boxes, box.threads, box.shared_bytes};
    return start_kernel(job, launch->kernel.function, &all, grid);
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
