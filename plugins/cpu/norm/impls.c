/* The rmsnorm implementations: one for each instruction set. Each task takes a range of rows. */
#include "kernels.h"
#include "simd/fence.h"

#include <inttypes.h>
#include <stdio.h>

struct rmsnorm {
    struct norm norm;
    const opdock_arg *x, *out;
    int64_t rows, tasks;
};

static struct rmsnorm make_plan(const opdock_job *job) {
    enum { MIN_AHEAD_BYTES = 2048 };
    const opdock_arg *args = job->args;
    struct rmsnorm call = {.x = &args[OPDOCK_RMSNORM_X], .out = &args[OPDOCK_RMSNORM_OUT]};
    const int64_t width = call.x->shape[call.x->ndim - 1];
    const int64_t size = opdock_type_size(call.x->type);
    const int64_t bytes = 2 * call.x->count * size;
    call.rows = divide_up(call.x->count, width);
    call.tasks = least_of(tasks_for(job, bytes), most_of(call.rows, 1));
    call.norm = (struct norm){.isa = isa_of(job),
                              .width = width,
                              .weight = strided_row(&args[OPDOCK_RMSNORM_WEIGHT], 0),
                              .eps = args[OPDOCK_RMSNORM_EPS].value.as.f,
                              .weight_offset = args[OPDOCK_RMSNORM_WEIGHT_OFFSET].value.as.f,
                              .stream = bytes >= job->flags[FLAG_STREAM_BYTES] &&
                                        call.out->first != call.x->first};
    if (call.rows > 1 && width)
        call.norm.ahead =
            opdock_row_offset(call.x, 1) * size * divide_up(MIN_AHEAD_BYTES, width * size);
    return call;
}

static void run_task(void *argument, int64_t task) {
    const struct rmsnorm *call = argument;
    const int64_t share = divide_up(call->rows, call->tasks);
    for (int64_t row = task * share; row < least_of(call->rows, (task + 1) * share); row++)
        call->norm.isa->norm->rms(&call->norm, strided_row(call->out, row),
                                  strided_row(call->x, row));
    if (call->norm.stream)
        stream_fence();
}

static opdock_status run(const opdock_job *job) {
    struct rmsnorm call = make_plan(job);
    opdock_cpu_of(job)->parallel_for(job, call.tasks, run_task, &call);
    return OPDOCK_OK;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    const struct rmsnorm call = make_plan(job);
    snprintf(text, capacity, "%" PRId64 " x %" PRId64 " elements on %" PRId64 " thread%s%s",
             call.rows, call.norm.width, call.tasks, call.tasks == 1 ? "" : "s",
             call.norm.stream ? ", streaming stores" : "");
}

#define IMPL(set, op_name)                                                                         \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #set, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct isa *const){&isa_##set}, .available = isa_available,                \
        .fixed_priority = PRIORITY_##set, .run = run, .describe = describe                         \
    }

const opdock_impl *const norm_impls[] = {EACH_ISA(IMPL, "rmsnorm"), NULL};
