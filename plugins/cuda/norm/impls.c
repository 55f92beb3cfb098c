/* cuda/teams: rmsnorm at any strides. */
#include "kernel_args.h"

#include <opdock/positions.h>
#include <opdock/sdk/pointwise.h>

#include <stdio.h>

enum { SMALL_TEAMS_BLOCK = 256 };

struct plan {
    struct row_loop rows;
    struct rmsnorm_args args;
    bool wide;
};

/* Few rows get a thread for each pack, to end soonest. Many fill the registers of fewer threads. */
static int32_t team_log2_for(const opdock_job *job, int64_t rows, int64_t packs) {
    enum { FEW_THREADS = 512 }; /* for each multiprocessor */
    const bool few = rows * packs <= (int64_t)FEW_THREADS * opdock_cuda_of(job)->multiprocessors;
    return opdock_ceil_log2(least_of(divide_up(packs, few ? 1 : NORM_HELD_PACKS), NORM_MAX_TEAM));
}

static void make_plan(struct plan *plan, const opdock_job *job) {
    const opdock_arg *x = &job->args[OPDOCK_RMSNORM_X];
    const opdock_arg *weight = &job->args[OPDOCK_RMSNORM_WEIGHT];
    const opdock_arg *operands[] = {[NORM_OUT] = &job->args[OPDOCK_RMSNORM_OUT], [NORM_X] = x};
    const int64_t width = x->shape[x->ndim - 1];
    const int64_t pack = NORM_PACK_BYTES / opdock_type_size(x->type);
    row_loop_plan(&plan->rows, operands, 2);
    plan->wide = width % pack == 0 && row_loop_is_aligned(&plan->rows, NORM_X, x->type) &&
                 row_loop_is_aligned(&plan->rows, NORM_OUT, x->type);
    plan->args = (struct rmsnorm_args){
        .team_log2 = team_log2_for(job, plan->rows.batch.rows, plan->wide ? width / pack : width),
        .width = width,
        .eps = job->args[OPDOCK_RMSNORM_EPS].value.as.f,
        .weight_offset = job->args[OPDOCK_RMSNORM_WEIGHT_OFFSET].value.as.f};
    if (!opdock_is_tensor(weight))
        return;
    plan->args.weight = weight->first;
    plan->args.weight_type = weight->type;
    plan->args.weight_stride = vector_stride(weight);
    plan->args.weight_in_packs = weight->type == x->type && is_aligned_vector(weight);
}

static opdock_status run(const opdock_job *job) {
    struct plan plan;
    make_plan(&plan, job);
    const int64_t team = (int64_t)1 << plan.args.team_log2;
    const int64_t block = plan.args.team_log2 > WARP_LOG2 ? team : SMALL_TEAMS_BLOCK;
    const struct grid grid = {divide_up(plan.rows.batch.rows * team, block), block, 0};
    const void *kernel = rmsnorm_kernel(job->args[OPDOCK_RMSNORM_X].type, plan.wide);
    opdock_status status = OPDOCK_OK;
    for (int64_t i = 0; i < plan.rows.batches && status == OPDOCK_OK; i++) {
        plan.args.batch = row_loop_batch(&plan.rows, i);
        status = start_kernel(job, kernel, &plan.args, grid);
    }
    return status;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct plan plan;
    if (!job->args[OPDOCK_RMSNORM_OUT].count) {
        snprintf(text, capacity, "no elements");
        return;
    }
    make_plan(&plan, job);
    snprintf(text, capacity, "%d threads to a row, each loading %s at once",
             1 << plan.args.team_log2, plan.wide ? "16 bytes" : "one element");
}

const opdock_impl *const norm_impls[] = {&(const opdock_impl){.size = sizeof(opdock_impl),
                                                              .name = "teams",
                                                              .op = "rmsnorm",
                                                              .kind = "cuda",
                                                              .available = kernels_available,
                                                              .fixed_priority = 50,
                                                              .run = run,
                                                              .describe = describe},
                                         NULL};
