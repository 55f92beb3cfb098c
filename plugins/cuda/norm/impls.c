/* cuda/teams: the norms and softmax, at any strides. */
#include "kernel_args.h"

#include <opdock/sdk/norm.h>

#include <stdio.h>
#include <stdlib.h>

enum { SMALL_TEAMS_BLOCK = 128 };
enum { FEW_THREADS = 512 }; /* for each multiprocessor */

struct plan {
    struct row_loop rows;
    struct norm_args args;
    bool wide;
    int32_t held; /* packs of a thread, if it has room for all */
};

static enum norm_kind kind_of(const opdock_job *job) {
    return *(const enum norm_kind *)job->data;
}

static int32_t team_log2_for(const opdock_job *job, const struct row_batch *batch, int64_t packs) {
    const int64_t few = (int64_t)FEW_THREADS * opdock_cuda_of(job)->multiprocessors;
    /* Where neighbouring rows lie closer than a row's elements, lanes should take rows. */
    if (batch->rows > 1 && batch->rows >= few / 8 &&
        llabs(batch->axes->stride[NORM_X]) < llabs(batch->column_strides[NORM_X]))
        return 0;
    /* Few rows get many threads, to end soonest. Many fill the registers of fewer. */
    const bool is_short = packs <= 1 << WARP_LOG2;
    const bool holds_two = kind_of(job) == ADD_RMSNORM || is_short;
    const int64_t held = batch->rows * packs <= few ? 2 - is_short
                         : holds_two                ? 2
                                                    : NORM_HELD_PACKS;
    return opdock_ceil_log2(least_of(divide_up(packs, held), NORM_MAX_TEAM));
}

static void plan_rows(struct plan *plan, const opdock_job *job, const opdock_arg *const *operands,
                      int count) {
    const opdock_arg *x = operands[NORM_X];
    const int64_t width = x->shape[x->ndim - 1];
    const int64_t pack = NORM_PACK_BYTES / opdock_type_size(x->type);
    row_loop_plan(&plan->rows, operands, count);
    plan->wide = width % pack == 0;
    for (int i = 0; i < count; i++)
        plan->wide &= row_loop_is_aligned(&plan->rows, i, x->type);
    plan->args.width = width;
    const int64_t packs = plan->wide ? width / pack : width;
    plan->args.team_log2 = team_log2_for(job, &plan->rows.batch, packs);
    plan->held = 1 << opdock_ceil_log2(
                     least_of(divide_up(packs, 1 << plan->args.team_log2), NORM_HELD_PACKS + 1));
}

/* Evenly spaced rows that fit in registers, with vectors that are loaded as they are. */
static bool is_plain(const struct plan *plan, opdock_type type) {
    const struct float_vector *const vectors[] = {&plan->args.weight, &plan->args.bias};
    bool plain = plan->wide && plan->held <= NORM_HELD_PACKS && plan->rows.batch.ndim <= 1 &&
                 type != OPDOCK_F64;
    for (int i = 0; i < 2; i++)
        plain &= !vectors[i]->first || (vectors[i]->aligned && vectors[i]->type == type);
    return plain;
}

/* The call must have elements. */
static void make_plan(struct plan *plan, const opdock_job *job) {
    static const opdock_norm_op ops[] = {[RMSNORM] = OPDOCK_RMSNORM,
                                         [ADD_RMSNORM] = OPDOCK_ADD_RMSNORM,
                                         [LAYERNORM] = OPDOCK_LAYERNORM};
    if (kind_of(job) == SOFTMAX) {
        opdock_softmax_call call;
        opdock_plan_softmax(&call, job);
        plan->args = (struct norm_args){0};
        plan_rows(plan, job, (const opdock_arg *[]){&call.out, &call.x}, 2);
        return;
    }
    const opdock_norm_call call = opdock_norm_of(job, ops[kind_of(job)]);
    plan->args = (struct norm_args){.weight = float_vector_of(call.weight),
                                    .bias = float_vector_of(call.bias),
                                    .eps = call.eps,
                                    .weight_offset = call.weight_offset};
    plan_rows(plan, job, (const opdock_arg *[]){call.out, call.x, call.residual, call.r},
              call.r ? 4 : 2);
}

static opdock_status run(const opdock_job *job) {
    struct plan plan;
    make_plan(&plan, job);
    const int64_t team = (int64_t)1 << plan.args.team_log2;
    const int64_t block = plan.args.team_log2 > WARP_LOG2 ? team : SMALL_TEAMS_BLOCK;
    const struct grid grid = {divide_up(plan.rows.batch.rows * team, block), block, 0};
    const opdock_type type = job->args->type;
    plan.args.early_blocks = early_blocks(job, block * plan.held * NORM_PACK_BYTES);
    const void *kernel =
        norm_kernel(kind_of(job), type, plan.wide, is_plain(&plan, type) ? plan.held : 0);
    opdock_status status = OPDOCK_OK;
    for (int64_t i = 0; i < plan.rows.batches && status == OPDOCK_OK; i++) {
        plan.args.batch = row_loop_batch(&plan.rows, i);
        status = start_kernel(job, kernel, &plan.args, grid);
    }
    return status;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct plan plan;
    if (!job->args->count) {
        snprintf(text, capacity, "no elements");
        return;
    }
    make_plan(&plan, job);
    snprintf(text, capacity, "%d threads to a row, each loading %s at once",
             1 << plan.args.team_log2, plan.wide ? "16 bytes" : "one element");
}

#define IMPL(op_name, norm)                                                                        \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = "teams", .op = (op_name), .kind = "cuda",             \
        .data = &(const enum norm_kind){norm}, .available = kernels_available,                     \
        .fixed_priority = 50, .run = run, .describe = describe                                     \
    }

const opdock_impl *const norm_impls[] = {IMPL("rmsnorm", RMSNORM), IMPL("add_rmsnorm", ADD_RMSNORM),
                                         IMPL("layernorm", LAYERNORM), IMPL("softmax", SOFTMAX),
                                         NULL};
