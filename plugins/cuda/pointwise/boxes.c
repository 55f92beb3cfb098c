/* Lays a copy out over boxes: see boxed.cuh. */
#include "launch.h"

#include <opdock/sdk/picture.h>

#include <string.h>

enum { OUT = OPDOCK_BOX_OUT, SOURCE = OPDOCK_BOX_SOURCE };
enum { LEAST_STAGE = 2048, BOXES_FOR_EACH_MULTIPROCESSOR = 4 };

const char *launch_plan_boxed(struct launch *launch, const opdock_job *job) {
    const opdock_pointwise *plan = &launch->plan;
    opdock_box_request *request = &launch->box;
    opdock_loop *loop = &launch->loop;
    opdock_loop_plan(loop, plan->arg, plan->operands);
    *request = (opdock_box_request){.device = simt_of(job),
                                    .sector_bytes = (int32_t)job->flags[FLAG_X6],
                                    .x_halo = (int32_t)job->flags[FLAG_X2],
                                    .x_order = (int32_t)job->flags[FLAG_X3],
                                    .x_skew = (int32_t)job->flags[FLAG_X4]};
    for (int side = 0; side < OPDOCK_BOX_SIDES; side++) {
        request->element_bytes[side] = opdock_type_size(plan->stored[side]);
        request->address[side] = (uintptr_t)plan->arg[side]->first + (uintptr_t)loop->offset[side];
    }
    if (plan->stored[OUT] == plan->stored[SOURCE])
        request->element_bytes[OUT] = request->element_bytes[SOURCE] =
            opdock_widen_elements(loop, request);
    launch->kernel = boxed_kernel(plan, request->element_bytes[OUT]);
    request->batch = launch->kernel.packs;

    int64_t stage = loop->count / BOXES_FOR_EACH_MULTIPROCESSOR /
                    opdock_cuda_of(job)->multiprocessors * request->element_bytes[OUT];
    stage = stage > LEAST_STAGE ? stage : LEAST_STAGE;
    stage = stage < job->flags[FLAG_BOX_BYTES] ? stage : job->flags[FLAG_BOX_BYTES];
    request->stage_bytes = (int32_t)stage;
    return opdock_box_refusal(loop, request);
}

static void add_digit(struct box_walk *walk, int32_t length, int32_t stage_stride, int64_t stride) {
    if (length > 1)
        walk->digit[walk->digits++] = (struct box_digit){
            (uint32_t)length, UINT32_MAX / (uint32_t)length + 1, stage_stride, stride};
}

/* A walk with no axis gets a digit that is always 0. */
static void end_walk(struct box_walk *walk, int32_t count) {
    walk->count = (uint32_t)count;
    if (!walk->digits)
        add_digit(walk, 2, 0, 0);
}

static void fill_side(struct box_work *all, const opdock_box *box, int index) {
    const opdock_box_side *planned = &box->sides[index];
    struct box_side *side = &all->sides[index];
    side->vectors = (uint32_t)planned->run_vectors;
    side->multiplier = INT32_MAX / side->vectors + 1;
    side->run_bytes = planned->run_bytes;
    side->lead = planned->lead;
    side->origin = planned->origin;
    for (int32_t at = planned->run_axes; at < box->ndim; at++) {
        const opdock_box_axis *axis = &box->axes[planned->order[at]];
        add_digit(&side->walk, axis->extent, axis->stage_stride[index], axis->stride[index]);
    }
    end_walk(&side->walk, planned->runs * planned->run_vectors);
    all->work.at[index] -= planned->lead;
}

static void fill_turn(struct box_work *all, const opdock_box *box) {
    for (int32_t at = 0; at <= box->split; at++) {
        const opdock_box_axis *axis = &box->axes[box->sides[box->lanes_along].order[at]];
        add_digit(&all->turn, at == box->split ? box->split_length : axis->extent,
                  axis->stage_stride[SOURCE], axis->stage_stride[OUT]);
    }
    end_walk(&all->turn, box->items);
    all->full_items = (uint32_t)box->full_items;
    all->batch = (uint32_t)box->batch;
    all->short_batch = (uint32_t)box->short_batch;
    memcpy(all->batch_offsets, box->batch_offsets, sizeof all->batch_offsets);
}

static void fill_grid(struct box_work *all, const opdock_box *box) {
    all->boxes = (uint32_t)box->boxes;
    all->seam = box->seam;
    all->seam_axis = -1;
    all->work.ndim = 0;
    for (int32_t at = 0; at < box->ndim; at++) {
        const opdock_box_axis *axis = &box->axes[box->grid_order[at]];
        if (axis->boxes == 1)
            continue;
        if (axis->step < axis->extent) {
            all->seam_axis = all->work.ndim;
            all->step_bytes = (int32_t)(axis->step * axis->stride[OUT]);
        }
        all->axes[all->work.ndim++] = (struct box_axis){divisor_of(axis->boxes),
                                                        axis->step,
                                                        axis->length - axis->extent,
                                                        {axis->stride[OUT], axis->stride[SOURCE]}};
    }
}

opdock_status launch_run_boxed(const struct launch *launch, const opdock_job *job) {
    opdock_box box;
    struct box_work all = {.work = launch_work(launch), .hint = (uint32_t)job->flags[FLAG_X5]};
    opdock_plan_box(&box, &launch->loop, &launch->box);
    fill_side(&all, &box, OUT);
    fill_side(&all, &box, SOURCE);
    fill_turn(&all, &box);
    fill_grid(&all, &box);
    struct grid grid = {(box.boxes + job->flags[FLAG_X1] - 1) / job->flags[FLAG_X1],
                        job->flags[FLAG_X0] << WARP_LOG2, box.shared_bytes};
    if (job->flags[FLAG_X9]) {
        int64_t s = opdock_cuda_of(job)->shared_bytes / job->flags[FLAG_X9] / 1024 * 1024 - 1024;
        if (s > grid.shared_bytes)
            grid.shared_bytes = s;
    }
    return start_kernel(job, launch->kernel.function, &all, grid);
}

void launch_describe_boxed(const struct launch *launch, const opdock_job *job, char *text,
                           size_t capacity) {
    opdock_box box;
    (void)job;
    opdock_plan_box(&box, &launch->loop, &launch->box);
    opdock_describe_box(&box, &launch->box, text, capacity);
}

size_t launch_draw_boxed(const struct launch *launch, const opdock_job *job, char *svg,
                         size_t capacity) {
    opdock_box box;
    opdock_plan_box(&box, &launch->loop, &launch->box);
    return opdock_draw_box(&box, &launch->box, (int32_t)job->flags[FLAG_X0] << WARP_LOG2,
                           "A box, in the order of the output.", svg, capacity);
}
