/* The softmax implementations: one for each instruction set. Each task takes a range of rows.
 *
 * A strided row runs beside its neighbours if those are adjacent in memory. Otherwise it is copied
 * to a buffer, as a row of f64 always is. */
#include "kernels.h"
#include "row_runs.h"
#include "simd/fence.h"

#include <opdock/sdk/norm.h>

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum method { ROWS, COLUMNS, COPIED };
enum { OUT, X };
enum { COLUMNS_STEP = 32 };      /* a task's columns fill whole cache lines */
enum { STACK_BYTES = 16 << 10 }; /* a longer row's buffer is scratch */
enum { ROOM_PADDING = 128, MIN_COLUMNS = 4, WORK = 2 /* the cost, relative to copying */ };

struct variant {
    const struct isa *isa;
    const struct softmax_kernels *kernels;
};

struct plan {
    const opdock_job *job;
    opdock_softmax_call call;
    opdock_loop rows;
    enum method method;
    int64_t steps[2];     /* along a row, in bytes */
    int64_t tasks, share; /* the rows of each */
    int64_t task_bytes, ahead;
    bool stream;
};

static void make_plan(struct plan *plan, const opdock_job *job) {
    const opdock_softmax_call *call = &plan->call;
    opdock_plan_softmax(&plan->call, job);
    const opdock_arg *const tensors[] = {[OUT] = &call->out, [X] = &call->x};
    const int64_t size = opdock_type_size(call->x.type);
    const int64_t bytes = 2 * call->x.count * size;
    const opdock_axis *inner = plan->rows.axes;
    plan->job = job;
    plan->tasks = plan->task_bytes = 0;
    plan->method = ROWS;
    if (!call->rows)
        return;
    opdock_loop_plan_rows(&plan->rows, tensors, 2);
    plan->steps[OUT] = strided_row(&call->out, 0).stride;
    plan->steps[X] = strided_row(&call->x, 0).stride;
    if (plan->steps[OUT] != size || plan->steps[X] != size)
        plan->method =
            inner->stride[OUT] == size && inner->stride[X] == size && inner->length >= MIN_COLUMNS
                ? COLUMNS
                : COPIED;
    if (call->x.type == OPDOCK_F64)
        plan->method = COPIED;
    plan->share = round_up(divide_up(call->rows, tasks_for(job, WORK * bytes)),
                           plan->method == COLUMNS ? COLUMNS_STEP : 1);
    plan->tasks = divide_up(call->rows, plan->share);
    if (plan->method != COLUMNS && call->length * most_of(size, 4) > STACK_BYTES)
        plan->task_bytes = round_up(call->length * most_of(size, 4), LINE_BYTES) + ROOM_PADDING;
    plan->ahead = inner->stride[X] * rows_ahead(call->length * size);
    plan->stream = bytes >= job->flags[FLAG_STREAM_BYTES] && call->out.first != call->x.first;
}

static void softmax_f64(double *values, int64_t length) {
    double largest = -DBL_MAX;
    long double sum = 0;
    for (int64_t i = 0; i < length; i++)
        largest = values[i] > largest ? values[i] : largest;
    for (int64_t i = 0; i < length; i++)
        sum += values[i] = exp(values[i] - largest);
    const double scale = sum == 0 ? 0 : 1 / (double)sum;
    for (int64_t i = 0; i < length; i++)
        values[i] *= scale;
}

static void run_copied(const struct plan *plan, const struct softmax *row, void *room) {
    const struct variant *variant = plan->job->data;
    const struct strided copy = contiguous(room, row->type == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32);
    strided_copy(variant->isa, copy, (struct strided){(char *)row->x, plan->steps[X], row->type},
                 row->length);
    if (row->type == OPDOCK_F64)
        softmax_f64(room, row->length);
    else
        variant->kernels->row(&(struct softmax){OPDOCK_F32, room, room, row->length}, room, 0,
                              false);
    strided_copy(variant->isa, (struct strided){row->out, plan->steps[OUT], row->type}, copy,
                 row->length);
}

static struct softmax row_of(const struct plan *plan, struct row_run run, int64_t row) {
    const opdock_softmax_call *call = &plan->call;
    const int64_t *strides = plan->rows.axes->stride;
    return (struct softmax){call->x.type, call->out.first + run.offsets[OUT] + row * strides[OUT],
                            call->x.first + run.offsets[X] + row * strides[X], call->length};
}

/* It is not inlined, so that the columns' kernel does not run beneath its buffer. */
__attribute__((noinline)) static void run_rows(const struct plan *plan, struct row_run run,
                                               int64_t task) {
    const struct variant *variant = plan->job->data;
    _Alignas(LINE_BYTES) char stack[STACK_BYTES + ROOM_PADDING];
    void *room = plan->task_bytes ? (char *)plan->job->scratch + task * plan->task_bytes : stack;
    for (int64_t i = 0; i < run.count; i++) {
        const struct softmax row = row_of(plan, run, i);
        if (plan->method == ROWS)
            variant->kernels->row(&row, room, plan->ahead, plan->stream);
        else
            run_copied(plan, &row, room);
    }
}

static void run_columns(const struct plan *plan, struct row_run run) {
    const struct variant *variant = plan->job->data;
    for (int64_t i = 0; i < run.count; i += SOFTMAX_COLUMNS) {
        const struct softmax first = row_of(plan, run, i);
        variant->kernels->columns(&first, least_of(SOFTMAX_COLUMNS, run.count - i),
                                  plan->steps[OUT], plan->steps[X]);
    }
}

static void run_task(void *argument, int64_t task) {
    const struct plan *plan = argument;
    const int64_t end = least_of(plan->call.rows, (task + 1) * plan->share);
    for (int64_t first = task * plan->share; first < end;) {
        const struct row_run run = row_run_at(&plan->rows, first, end);
        if (plan->method == COLUMNS)
            run_columns(plan, run);
        else
            run_rows(plan, run, task);
        first += run.count;
    }
    if (plan->stream)
        stream_fence();
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct plan plan;
    make_plan(&plan, job);
    *scratch_bytes = (size_t)(plan.tasks * plan.task_bytes);
    return NULL;
}

static opdock_status run(const opdock_job *job) {
    struct plan plan;
    make_plan(&plan, job);
    opdock_cpu_of(job)->parallel_for(job, plan.tasks, run_task, &plan);
    return OPDOCK_OK;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    static const char *const methods[] = {"in place", "side by side", "through a buffer"};
    struct plan plan;
    make_plan(&plan, job);
    snprintf(text, capacity, "%" PRId64 " x %" PRId64 " elements, read %s on %" PRId64 " thread%s",
             plan.call.rows, plan.call.length, methods[plan.method], plan.tasks,
             plan.tasks == 1 ? "" : "s");
}

#define IMPL(set, op_name)                                                                         \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #set, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct variant){&isa_##set, &softmax_##set}, .available = isa_available,   \
        .fixed_priority = PRIORITY_##set, .accepts = accepts, .run = run, .describe = describe     \
    }

const opdock_impl *const softmax_impls[] = {EACH_ISA(IMPL, "softmax"), NULL};
