/* Plans and launches the norms and softmax: see norm.cl. */
#include "kernel_args.h"
#include "runs/runs.h"

#include "norm_kernel_args_h.h"
#include "norm_norm_cl.h"

#include <opdock/sdk/norm.h>

#include <stdio.h>

_Static_assert((int)ADD_RMSNORM == OPDOCK_ADD_RMSNORM && (int)LAYERNORM == OPDOCK_LAYERNORM,
               "the kernel has these numbers");

enum { SET_WIDE, SET_TYPE, SET_OP, SET_RUNS, SET_ONE_SUM };

/* Squares around an outlier lose up to log2(width) bits, which f32 has to spare for bf16. */
enum { ONE_SUM_WIDTH = 8192 };

static const char *const settings[] = {"WIDE", "TYPE", "OP", "RUNS", "ONE_SUM", NULL};
static const char *const sources[] = {norm_kernel_args_h, norm_norm_cl, NULL};
static const struct kernel_def def = {"norm", settings, sources, add_run_sources};

struct plan {
    const opdock_job *job;
    opdock_softmax_call softmax; /* holds the views that `call` points to */
    opdock_norm_call call;
    struct variant variant;
    struct norm_args args;
};

static void plan_norm(struct plan *plan, const opdock_job *job) {
    const int32_t op = *(const int32_t *)job->data;
    const opdock_norm_call *call = &plan->call;
    struct norm_args *args = &plan->args;
    plan->job = job;
    if (op == SOFTMAX) {
        opdock_plan_softmax(&plan->softmax, job);
        plan->call = (opdock_norm_call){
            .x = &plan->softmax.x, .out = &plan->softmax.out, .width = plan->softmax.length};
    } else {
        plan->call = opdock_norm_of(job, (opdock_norm_op)op);
    }
    const bool wide = call->x->type == OPDOCK_F64;
    *args = (struct norm_args){.out = view_of(call->out),
                               .x = view_of(call->x),
                               .r = view_of(call->r),
                               .residual = view_of(call->residual),
                               .bias = view_of(call->bias),
                               .norm = norm_of(call->weight, call->eps, call->weight_offset, wide),
                               .width = call->width,
                               .op = (uint32_t)op};
    const bool typed = !wide && call->x->count >= TYPED_ELEMENTS && args->out.aligned &&
                       args->x.aligned && args->r.aligned && args->residual.aligned &&
                       args->bias.aligned && args->norm.weight.aligned;
    const int32_t runs = typed ? (int32_t)job->flags[FLAG_NORM_RUNS] : 1;
    const int32_t group = group_size_from_flag(job, FLAG_ROW_GROUP);
    const bool one_sum =
        typed && op == LAYERNORM && call->x->type == OPDOCK_BF16 && call->width <= ONE_SUM_WIDTH;
    plan->variant = (struct variant){
        &def, group, {wide, typed ? (int32_t)call->x->type : -1, typed ? op : -1, runs, one_sum}};
    args->lanes_log2 = team_log2_for(call->width, runs, group);
}

static opdock_status run_piece(const opdock_loop *piece, const void *user) {
    const struct plan *plan = user;
    const opdock_norm_call *call = &plan->call;
    struct norm_args args = plan->args;
    args.rows = row_axes_of(piece);
    const struct launch launch = {
        .variant = plan->variant,
        .groups = divide_up(piece->count, plan->variant.group_size >> args.lanes_log2),
        .buffer_count = 6,
        .written = 3,
        .buffers = {buffer_of(call->out), buffer_of(call->r), buffer_of(call->x),
                    buffer_of(call->residual), buffer_of(call->weight), buffer_of(call->bias)},
        .args = &args,
        .args_bytes = sizeof args};
    return launch_kernel(plan->job, plan->job->state, &launch);
}

static opdock_status run_kernel(const opdock_job *job, bool shrunk, const void *user) {
    struct plan plan;
    opdock_loop rows;
    (void)shrunk, (void)user;
    plan_norm(&plan, job);
    const opdock_norm_call *call = &plan.call;
    const opdock_arg *tensors[] = {
        [OUT] = call->out, [X] = call->x, [R] = call->r, [RESIDUAL] = call->residual};
    opdock_loop_plan_rows(&rows, tensors, call->r ? RESIDUAL + 1 : X + 1);
    return run_in_pieces(&rows, FEW_AXES, MAX_ROWS, run_piece, &plan);
}

static opdock_status run(const opdock_job *job) {
    return run_within_limits(job, NULL, run_kernel, NULL);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = 0;
    return types_refusal(job);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct plan plan;
    plan_norm(&plan, job);
    snprintf(text, capacity, "%d work-items to a row; each loads %d elements at once",
             1 << plan.args.lanes_log2, plan.variant.settings[SET_RUNS] * RUN);
}

#define IMPL(op_name, op_code)                                                                     \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = "teams", .op = (op_name), .kind = "xpu",              \
        .data = &(const int32_t){op_code}, .accepts = accepts, .run = run, .describe = describe    \
    }

const opdock_impl *const norm_impls[] = {IMPL("rmsnorm", RMSNORM), IMPL("add_rmsnorm", ADD_RMSNORM),
                                         IMPL("layernorm", LAYERNORM), IMPL("softmax", SOFTMAX),
                                         NULL};
