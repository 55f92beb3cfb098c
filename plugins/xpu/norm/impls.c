/* Plans and launches rmsnorm: see rmsnorm.cl. */
#include "kernel_args.h"
#include "runs/runs.h"

#include "norm_kernel_args_h.h"
#include "norm_rmsnorm_cl.h"

#include <opdock/positions.h>

#include <stdio.h>

enum { SET_WIDE, SET_TYPE, SET_RUNS };

static const char *const settings[] = {"WIDE", "TYPE", "RUNS", NULL};
static const char *const sources[] = {norm_kernel_args_h, norm_rmsnorm_cl, NULL};
static const struct kernel_def def = {"rmsnorm", settings, sources, add_run_sources};

struct rmsnorm {
    const opdock_job *job;
    struct variant variant;
    struct rmsnorm_args args;
};

static struct rmsnorm rmsnorm_of(const opdock_job *job) {
    const opdock_arg *args = job->args;
    const opdock_arg *x = &args[OPDOCK_RMSNORM_X];
    const bool wide = x->type == OPDOCK_F64;
    struct rmsnorm call = {
        .job = job,
        .args = {.out = view_of(&args[OPDOCK_RMSNORM_OUT]),
                 .x = view_of(x),
                 .norm = norm_of(&args[OPDOCK_RMSNORM_WEIGHT], args[OPDOCK_RMSNORM_EPS].value.as.f,
                                 args[OPDOCK_RMSNORM_WEIGHT_OFFSET].value.as.f, wide),
                 .width = x->shape[x->ndim - 1]}};
    const bool typed =
        !wide && call.args.out.aligned && call.args.x.aligned && call.args.norm.weight.aligned;
    const int32_t runs = typed ? (int32_t)job->flags[FLAG_NORM_RUNS] : 1;
    const int32_t group = group_size_from_flag(job, FLAG_ROW_GROUP);
    call.variant = (struct variant){&def, group, {wide, typed ? (int32_t)x->type : -1, runs}};
    call.args.lanes_log2 = team_log2_for(call.args.width, runs, group);
    return call;
}

static opdock_status run_piece(const opdock_loop *piece, const void *user) {
    const struct rmsnorm *call = user;
    const opdock_arg *tensors = call->job->args;
    struct rmsnorm_args args = call->args;
    args.rows = row_axes_of(piece);
    const struct launch launch = {
        .variant = call->variant,
        .groups = divide_up(piece->count, call->variant.group_size >> args.lanes_log2),
        .buffer_count = 3,
        .written = 1,
        .buffers = {buffer_of(&tensors[OPDOCK_RMSNORM_OUT]), buffer_of(&tensors[OPDOCK_RMSNORM_X]),
                    buffer_of(&tensors[OPDOCK_RMSNORM_WEIGHT])},
        .args = &args,
        .args_bytes = sizeof args};
    return launch_kernel(call->job, call->job->state, &launch);
}

static opdock_status run_kernel(const opdock_job *job, bool shrunk, const void *user) {
    const opdock_arg *tensors[] = {
        [OUT] = &job->args[OPDOCK_RMSNORM_OUT], [X] = &job->args[OPDOCK_RMSNORM_X]};
    const struct rmsnorm call = rmsnorm_of(job);
    opdock_loop rows;
    (void)shrunk, (void)user;
    plan_rows(&rows, tensors, 2);
    return run_in_pieces(&rows, FEW_AXES, MAX_ROWS, run_piece, &call);
}

static opdock_status run(const opdock_job *job) {
    return run_within_limits(job, NULL, run_kernel, NULL);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = 0;
    return types_refusal(job);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    const struct rmsnorm call = rmsnorm_of(job);
    snprintf(text, capacity, "%d work-items to a row; each loads %d elements at once",
             1 << call.args.lanes_log2, call.variant.settings[SET_RUNS] * RUN);
}

static const opdock_impl impl = {.size = sizeof impl,
                                 .name = "teams",
                                 .op = "rmsnorm",
                                 .kind = "xpu",
                                 .accepts = accepts,
                                 .run = run,
                                 .describe = describe};

const opdock_impl *const norm_impls[] = {&impl, NULL};
