/* Lays a copy out over boxes: see boxed.cuh. */
#include "launch.h"

#include <opdock/sdk/picture.h>

#include <stdlib.h>

enum { OUT = OPDOCK_BOX_OUT, SOURCE = OPDOCK_BOX_SOURCE };
enum { PAST_ANY_RUN = 1 << 30, LEAST_STAGE = 2048, BOXES_FOR_EACH_MULTIPROCESSOR = 4 };

const char *launch_plan_boxed(struct launch *launch, const opdock_job *job) {
    const opdock_pointwise *plan = &launch->plan;
    opdock_box_request *request = &launch->box;
    opdock_loop *loop = &launch->loop;
    opdock_loop_plan(loop, plan->arg, plan->operands);
    *request = (opdock_box_request){.device = simt_of(job),
                                    .sector_bytes = SECTOR_BYTES,
                                    .threads = MAX_BOX_BLOCK,
                                    .vector_batch = BOX_VECTORS};
    for (int side = 0; side < OPDOCK_BOX_SIDES; side++) {
        request->element_bytes[side] = opdock_type_size(plan->stored[side]);
        request->address[side] = (uintptr_t)plan->arg[side]->first + (uintptr_t)loop->offset[side];
    }
    if (plan->stored[OUT] == plan->stored[SOURCE])
        request->element_bytes[OUT] = request->element_bytes[SOURCE] =
            opdock_widen_elements(loop, request);
    launch->kernel = boxed_kernel(plan, request->element_bytes[OUT]);
    request->element_batch = launch->kernel.packs;

    int64_t stage = loop->count / BOXES_FOR_EACH_MULTIPROCESSOR /
                    opdock_cuda_of(job)->multiprocessors * request->element_bytes[OUT];
    stage = stage > LEAST_STAGE ? stage : LEAST_STAGE;
    stage = stage < job->flags[FLAG_BOX_BYTES] ? stage : job->flags[FLAG_BOX_BYTES];
    request->stage_bytes = (int32_t)stage;
    return opdock_box_refusal(loop, request);
}

/* A walk with no digit gets one that is always 0. */
static void fill_walk(struct box_walk *walk, const opdock_box_walk *planned) {
    walk->items = (uint32_t)planned->items;
    walk->digits = planned->digits ? (uint32_t)planned->digits : 1;
    walk->batch = (uint32_t)planned->batch;
    for (int32_t i = 0; i < planned->digits; i++) {
        const uint32_t length = (uint32_t)planned->digit[i].length;
        const opdock_box_offset *stride = &planned->digit[i].stride;
        walk->digit[i] = (struct box_digit){length, UINT32_MAX / length + 1, stride->stage,
                                            stride->run, stride->other};
    }
}

/* The kernel takes a whole batch, so what is left of one is put out of reach. */
static void fill_runs(struct box_runs *runs, const opdock_box_walk *planned,
                      const opdock_box_side *side) {
    fill_walk(&runs->walk, planned);
    for (int32_t i = 0; i < BOX_VECTORS; i++)
        runs->offsets[i] =
            i < planned->batch ? planned->offsets[i] : (opdock_box_offset){.run = PAST_ANY_RUN};
    runs->run_bytes = side->run_bytes;
}

static void fill_grid(struct box_work *all, const opdock_box *box) {
    all->seam_axis = -1;
    all->work.ndim = 0;
    for (int32_t at = 0; at < box->grid_axes; at++) {
        const opdock_box_axis *axis = &box->axes[box->grid_order[at]];
        if (box->grid_order[at] == box->seam_axis) {
            all->seam_axis = all->work.ndim;
            all->step_bytes = (int32_t)(axis->step * axis->stride[OUT]);
        }
        all->axes[all->work.ndim++] = (struct box_axis){
            divisor_of(axis->boxes),
            (uint32_t)((axis->boxes - 1) * axis->step + axis->extent - axis->length),
            (uint32_t)axis->step,
            {axis->stride[OUT], axis->stride[SOURCE]}};
    }
}

/* Loads may fetch ahead where the source has few gaps, but not for the box that starts highest:
 * boxes are equal, so that one ends highest too. */
static uint64_t careful_from(const opdock_box *box, const opdock_box_request *request) {
    enum { LEAST_STRETCH = 2048 };
    int64_t stretch = request->element_bytes[SOURCE];
    for (int32_t at = 0; at < box->ndim; at++) {
        const opdock_box_axis *axis = &box->axes[box->sides[SOURCE].order[at]];
        if (llabs(axis->stride[SOURCE]) < stretch + SECTOR_BYTES)
            stretch += (axis->length - 1) * llabs(axis->stride[SOURCE]);
    }
    if (stretch < LEAST_STRETCH)
        return 0;
    uint64_t highest = request->address[SOURCE] - (uint64_t)box->sides[SOURCE].lead;
    for (const opdock_box_axis *axis = box->axes; axis < box->axes + box->ndim; axis++)
        if (axis->stride[SOURCE] > 0)
            highest += (uint64_t)((axis->length - axis->extent) * axis->stride[SOURCE]);
    return highest - (uint64_t)request->device.vector_bytes;
}

opdock_status launch_run_boxed(const struct launch *launch, const opdock_job *job) {
    opdock_box box;
    opdock_plan_box(&box, &launch->loop, &launch->box);
    struct box_work all = {.work = launch_work(launch),
                           .careful_from = careful_from(&box, &launch->box),
                           .lead = box.sides[SOURCE].lead};
    all.work.at[SOURCE] -= all.lead;
    fill_runs(&all.load, &box.load, &box.sides[SOURCE]);
    fill_runs(&all.store, &box.store, &box.sides[OUT]);
    fill_runs(&all.edges, &box.edges, &box.sides[OUT]);
    fill_walk(&all.turn, &box.turn);
    for (int32_t i = 0; i < box.turn.batch; i++) {
        all.turn_offsets[SOURCE][i] = box.turn.offsets[i].stage;
        all.turn_offsets[OUT][i] = (int32_t)box.turn.offsets[i].other;
    }
    fill_grid(&all, &box);
    const struct grid grid = {box.boxes, box.threads, box.shared_bytes};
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
    (void)job;
    opdock_plan_box(&box, &launch->loop, &launch->box);
    return opdock_draw_box(&box, &launch->box, "A box, in the order of the output.", svg, capacity);
}
