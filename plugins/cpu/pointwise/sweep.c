/* Feeds any layout and any mix of dtypes to a row kernel.
 *
 * Each thread takes one range of the output. Operands that are adjacent or constant along a row,
 * and of the kernel's type, are read where they lie (direct.c), as are a cast's (cast.c). With any
 * other, the range goes a few hundred elements at a time (staged.c), or if it is transposed in
 * tiles (crossed.c). Short rows are taken several at once. */
#include "sweep.h"

#include "cast.h"
#include "cursor.h"
#include "plugin.h"
#include "simd/fence.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    SHORT_ROW = 24,           /* below this, staging costs less than a call for each row */
    SHORTEST_STREAMED = 1024, /* bytes of output in a row */
    SHARING_AHEAD = 16,       /* times the usual distance */
    TASK_GRAIN = LINE_BYTES   /* elements, so that tasks do not share a line of output */
};

static char *first_of(const opdock_pointwise *plan, int operand) {
    const opdock_arg *arg = plan->arg[operand];
    return opdock_is_tensor(arg) ? arg->first : (char *)&plan->bits[operand];
}

static bool needs_stage(const struct sweep *sweep, int operand) {
    const opdock_pointwise *plan = sweep->plan;
    int64_t stride = sweep->loop.axes[0].stride[operand];
    return stride && (stride != opdock_type_size(plan->stored[operand]) ||
                      plan->stored[operand] != plan->as[operand]);
}

static bool has_short_rows(const opdock_loop *loop) {
    return loop->ndim > 1 && loop->axes[0].length < SHORT_ROW;
}

static bool casts_rows(const struct sweep *sweep) {
    const opdock_type *types = sweep->plan->stored;
    const int64_t *strides = sweep->loop.axes[0].stride;
    return sweep->plan->op == OPDOCK_COPY && types[0] != types[1] &&
           strides[0] == opdock_type_size(types[0]) && strides[1] == opdock_type_size(types[1]);
}

static int64_t task_start(const struct sweep *sweep, int64_t task) {
    int64_t count = sweep->loop.count;
    return task == sweep->tasks ? count : count / sweep->tasks * task / TASK_GRAIN * TASK_GRAIN;
}

/* The elements by which a stage of output starts after a cache line. Stages should meet at the
 * start of one: a line that two of them share cannot be streamed, and stalls the stores around it.
 */
static int64_t late_by(const struct sweep *sweep, const struct cursor *cursor, int64_t widest) {
    if (!sweep->stream || widest != STAGE_ELEMENTS)
        return 0;
    return (int64_t)((uintptr_t)cursor->grids[0].at % LINE_BYTES) /
           opdock_type_size(sweep->plan->stored[0]);
}

static void run_task(void *argument, int64_t task) {
    const struct sweep *sweep = argument;
    const opdock_loop *loop = &sweep->loop;
    const int operands = sweep->plan->operands;
    const int64_t width = loop->axes[0].length;
    int64_t place = task_start(sweep, task);
    int64_t left = task_start(sweep, task + 1) - place;
    int64_t widest = width;
    bool direct = true;
    struct cursor cursor = {.stages = &sweep->stages[task]};
    for (int i = 0; i < operands; i++) {
        cursor.grids[i] =
            (struct grid){first_of(sweep->plan, i) + loop->offset[i],
                          loop->ndim > 1 ? loop->axes[1].stride[i] : 0, loop->axes[0].stride[i]};
        widest = needs_stage(sweep, i) ? STAGE_ELEMENTS : widest;
        direct &= !needs_stage(sweep, i) && sweep->plan->stored[i] == sweep->plan->as[i];
    }
    for (int32_t axis = 0; axis < loop->ndim; axis++) {
        cursor_advance(&cursor, sweep, axis, place % loop->axes[axis].length);
        place /= loop->axes[axis].length;
    }
    while (left > 0) {
        if (has_short_rows(loop) && cursor.index[0] == 0 && left >= width) {
            /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): an empty call never runs */
            int64_t rows = least_of(left, STAGE_ELEMENTS) / width;
            rows = least_of(rows, loop->axes[1].length - cursor.index[1]);
            run_staged(sweep, cursor.stages, cursor.grids, rows, width);
            cursor_advance(&cursor, sweep, 1, rows);
            left -= rows * width;
        } else if (sweep->crossed && cursor.index[0] == 0 && left >= width) {
            /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): nor here */
            int64_t rows = least_of(left / width, loop->axes[1].length - cursor.index[1]);
            left -= run_crossed(sweep, &cursor, rows) * width;
        } else if (sweep->casts) {
            int64_t columns = least_of(left, width - cursor.index[0]);
            cast_run(sweep->isa, sweep->plan->stored, cursor.grids[0].at, cursor.grids[1].at,
                     columns, sweep->stream, sweep->ahead);
            cursor_advance(&cursor, sweep, 0, columns);
            left -= columns;
        } else if (direct) {
            left -= run_direct(sweep, &cursor, left);
        } else {
            int64_t columns = least_of(least_of(left, widest - late_by(sweep, &cursor, widest)),
                                       width - cursor.index[0]);
            run_staged(sweep, cursor.stages, cursor.grids, 1, columns);
            cursor_advance(&cursor, sweep, 0, columns);
            left -= columns;
        }
    }
    if (sweep->stream)
        stream_fence();
}

static bool shares_a_row(const struct sweep *sweep) {
    const opdock_axis *axes = sweep->loop.axes;
    for (int i = 1; sweep->loop.ndim > 1 && i < sweep->plan->operands; i++)
        if (axes[0].stride[i] && !axes[1].stride[i])
            return true;
    return false;
}

/* For a large call, with so many inputs that come from memory. More rows against a shared one would
 * scatter the stores, so two make up for it by prefetching much further. */
static void plan_reads(struct sweep *sweep, const opdock_job *job, int64_t inputs) {
    sweep->ahead = (int32_t)job->flags[FLAG_PREFETCH_BYTES];
    if (inputs == 1 && shares_a_row(sweep)) {
        sweep->parts = SHARING_ROWS;
        sweep->ahead *= SHARING_AHEAD;
    } else if (inputs) {
        sweep->parts = (int)((job->flags[FLAG_READ_STREAMS] + inputs - 1) / inputs);
    }
}

static void prepare(struct sweep *sweep, const opdock_job *job, const opdock_pointwise *plan) {
    const opdock_arg *out = plan->arg[0];
    int64_t touched = 0; /* by the loop, which is what costs time */
    int64_t distinct = 0;
    int64_t whole_inputs = 0;
    bool in_place = false;
    sweep->plan = plan;
    opdock_loop_plan(&sweep->loop, plan->arg, plan->operands);
    plan_crossed(sweep);
    for (int i = 0; i < plan->operands; i++) {
        int64_t size = opdock_type_size(plan->stored[i]);
        touched += plan->arg[i]->count > 1 ? out->count * size : 0;
        distinct += plan->arg[i]->count * size;
        whole_inputs += i && plan->arg[i]->count == out->count;
        in_place |= i && plan->arg[i]->first == out->first;
    }
    int64_t run = has_short_rows(&sweep->loop) ? STAGE_ELEMENTS : sweep->loop.axes[0].length;
    sweep->tasks = tasks_for(job, touched);
    sweep->large = !sweep->crossed && distinct >= job->flags[FLAG_STREAM_BYTES] &&
                   run * opdock_type_size(out->type) >= SHORTEST_STREAMED;
    sweep->casts = casts_rows(sweep);
    sweep->parts = 1;
    sweep->ahead = 0;
    if (sweep->large)
        plan_reads(sweep, job, whole_inputs);
    /* In place, the line to be written has just been read into the cache. */
    sweep->stream = sweep->large && !in_place;
}

struct lone_row {
    const opdock_pointwise *plan;
    row_kernel *kernel;
    struct row row;
};

static void run_lone_row(void *argument, int64_t task) {
    const struct lone_row *lone = argument;
    (void)task;
    run_cached(lone->plan, lone->kernel, &lone->row);
}

__attribute__((noinline)) static opdock_status
run_planned(const opdock_job *job, const opdock_pointwise *plan, row_kernel *kernel) {
    struct sweep sweep;
    sweep.kernel = kernel;
    sweep.isa = isa_of(job);
    prepare(&sweep, job, plan);
    void *stages = NULL;
    const opdock_status status =
        stages_take(job, (size_t)sweep.tasks * sizeof *sweep.stages, &stages);
    if (status != OPDOCK_OK)
        return status;
    sweep.stages = stages;
    opdock_cpu_of(job)->parallel_for(job, sweep.tasks, run_task, &sweep);
    stages_return(stages);
    return OPDOCK_OK;
}

/* A small call that is one row as it stands goes straight to the kernel: to plan it would take
 * longer than to run it. */
opdock_status sweep_run(const opdock_job *job, const opdock_pointwise *plan, row_kernel *kernel) {
    const int64_t count = plan->arg[0]->count;
    struct lone_row lone = {plan, kernel, {.at = {plan->arg[0]->first}, .count = count}};
    int64_t bytes = count * opdock_type_size(plan->stored[0]);
    bool flat = opdock_is_flat(plan->arg[0], count);
#pragma GCC unroll 3
    for (int i = 1; i < OPDOCK_LOOP_OPERANDS; i++) {
        if (i == plan->operands)
            break;
        const opdock_arg *arg = plan->arg[i];
        flat &= plan->stored[i] == plan->as[i];
        if (arg->count == count && arg->dense) {
            bytes += count * opdock_type_size(plan->stored[i]);
            lone.row.at[i] = arg->first;
        } else {
            flat &= arg->count <= 1;
            lone.row.at[i] = first_of(plan, i);
            lone.row.repeats |= 1U << i;
        }
    }
    if (!flat || is_worth_threads(job, bytes) || bytes >= job->flags[FLAG_STREAM_BYTES])
        return run_planned(job, plan, kernel);
    opdock_cpu_of(job)->parallel_for(job, 1, run_lone_row, &lone);
    return OPDOCK_OK;
}

void sweep_describe(const opdock_job *job, const opdock_pointwise *plan, char *text,
                    size_t capacity) {
    struct sweep sweep;
    prepare(&sweep, job, plan);
    int staged = 0;
    for (int i = 0; i < plan->operands; i++)
        staged += needs_stage(&sweep, i);
    int64_t width = sweep.loop.axes[0].length;
    snprintf(text, capacity, "%" PRId64 " x %" PRId64 " elements on %" PRId64 " thread%s%s%s",
             sweep.loop.count / width, width, sweep.tasks, sweep.tasks == 1 ? "" : "s",
             sweep.crossed                                             ? ", turned in tiles"
             : (staged && !sweep.casts) || has_short_rows(&sweep.loop) ? ", staged in L1"
                                                                       : "",
             sweep.stream ? ", streaming stores" : "");
}
