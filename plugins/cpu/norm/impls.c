/* The implementations of the norms: one for each instruction set. Each task takes a range of rows.
 */
#include "kernels.h"
#include "simd/fence.h"

#include <opdock/sdk/norm.h>

#include <inttypes.h>
#include <stdio.h>

struct variant {
    const struct isa *isa;
    opdock_norm_op op;
};

struct plan {
    opdock_norm_call call;
    struct norm norm;
    int64_t tasks;
    struct strided first[NORM_TENSORS];
    opdock_loop rows;
};

static void make_plan(struct plan *plan, const opdock_job *job) {
    const opdock_norm_call call = opdock_norm_of(job, ((const struct variant *)job->data)->op);
    const opdock_arg *const tensors[NORM_TENSORS] = {call.out, call.x, call.r, call.residual};
    const int count = call.r ? NORM_TENSORS : NORM_R;
    const int64_t bytes = count * call.x->count * opdock_type_size(call.x->type);
    plan->call = call;
    plan->norm = (struct norm){.isa = isa_of(job),
                               .width = call.width,
                               .weight = strided_row(call.weight, 0),
                               .bias = strided_row(call.bias, 0),
                               .eps = call.eps,
                               .weight_offset = call.weight_offset,
                               .stream = bytes >= job->flags[FLAG_STREAM_BYTES] &&
                                         call.out->first != call.x->first};
    plan->tasks = least_of(tasks_for(job, bytes), most_of(call.rows, 1));
    for (int i = 0; i < NORM_TENSORS; i++)
        plan->first[i] = strided_row(tensors[i], 0);
    if (call.rows)
        opdock_loop_plan_rows(&plan->rows, tensors, count);
}

static void run_task(void *argument, int64_t task) {
    const struct plan *plan = argument;
    const struct norm_kernels *kernels = plan->norm.isa->norm;
    const int64_t share = divide_up(plan->call.rows, plan->tasks);
    const int64_t end = least_of(plan->call.rows, (task + 1) * share);
    struct norm_rows rows = {.count = 0};
    for (int64_t first = task * share; first < end; first += rows.count) {
        const struct row_run run = row_run_at(&plan->rows, first, end);
        for (int i = 0; i < NORM_TENSORS && plan->first[i].at; i++) {
            rows.first[i] = plan->first[i];
            rows.first[i].at += run.offsets[i];
            rows.strides[i] = plan->rows.axes->stride[i];
        }
        rows.count = run.count;
        (plan->call.op == OPDOCK_LAYERNORM ? kernels->layer : kernels->rms)(&plan->norm, &rows);
    }
    if (plan->norm.stream)
        stream_fence();
}

static opdock_status run(const opdock_job *job) {
    struct plan plan;
    make_plan(&plan, job);
    opdock_cpu_of(job)->parallel_for(job, plan.tasks, run_task, &plan);
    return OPDOCK_OK;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct plan plan;
    make_plan(&plan, job);
    snprintf(text, capacity, "%" PRId64 " x %" PRId64 " elements on %" PRId64 " thread%s%s",
             plan.call.rows, plan.call.width, plan.tasks, plan.tasks == 1 ? "" : "s",
             plan.norm.stream ? ", streaming stores" : "");
}

#define IMPL(set, op_name, which)                                                                  \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #set, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct variant){&isa_##set, which}, .available = isa_available,            \
        .fixed_priority = PRIORITY_##set, .run = run, .describe = describe                         \
    }

const opdock_impl *const norm_impls[] = {EACH_ISA(IMPL, "rmsnorm", OPDOCK_RMSNORM),
                                         EACH_ISA(IMPL, "add_rmsnorm", OPDOCK_ADD_RMSNORM),
                                         EACH_ISA(IMPL, "layernorm", OPDOCK_LAYERNORM), NULL};
