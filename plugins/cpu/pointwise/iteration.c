/* Runs a row kernel over operands of any strides and dtypes.
 *
 * Each thread takes one range of the output. Operands that are contiguous or broadcast along a row,
 * and of the kernel's dtype, are read in place (direct.c), as is the source of a cast (cast.c).
 * Other operands are staged a few hundred elements at a time (staged.c), or in tiles if they are
 * transposed (transposed.c). Short rows are staged several at once. */
#include "iteration.h"

#include "cast.h"
#include "cursor.h"
#include "plugin.h"
#include "simd/fence.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    SHORT_ROW = 24,            /* below this, staging costs less than a call for each row */
    MIN_STREAMED_BYTES = 1024, /* bytes of output in a row */
    SHARING_AHEAD = 16,        /* times the usual prefetch distance */
    TASK_GRAIN = LINE_BYTES    /* elements, so that tasks share no cache line of output */
};

static char *operand_start(const opdock_pointwise *plan, int operand) {
    const opdock_arg *arg = plan->arg[operand];
    return opdock_is_tensor(arg) ? arg->first : (char *)&plan->bits[operand];
}

static bool needs_stage(const struct iteration *iter, int operand) {
    const opdock_pointwise *plan = iter->plan;
    int64_t stride = iter->loop.axes[0].stride[operand];
    return stride && (stride != opdock_type_size(plan->stored[operand]) ||
                      plan->stored[operand] != plan->as[operand]);
}

static bool has_short_rows(const opdock_loop *loop) {
    return loop->ndim > 1 && loop->axes[0].length < SHORT_ROW;
}

static bool casts_rows(const struct iteration *iter) {
    const opdock_type *types = iter->plan->stored;
    const int64_t *strides = iter->loop.axes[0].stride;
    return iter->plan->op == OPDOCK_COPY && types[0] != types[1] &&
           strides[0] == opdock_type_size(types[0]) && strides[1] == opdock_type_size(types[1]);
}

static int64_t task_start(const struct iteration *iter, int64_t task) {
    int64_t count = iter->loop.count;
    return task == iter->tasks ? count : count / iter->tasks * task / TASK_GRAIN * TASK_GRAIN;
}

/* Returns how many elements past a cache line boundary the output is. Staged runs should meet at a
 * boundary: a line that two of them share cannot be streamed, and stalls the stores around it. */
static int64_t output_misalignment(const struct iteration *iter, const struct cursor *cursor,
                                   int64_t widest) {
    if (!iter->stream || widest != STAGE_ELEMENTS)
        return 0;
    return (int64_t)((uintptr_t)cursor->grids[0].at % LINE_BYTES) /
           opdock_type_size(iter->plan->stored[0]);
}

static void run_task(void *argument, int64_t task) {
    const struct iteration *iter = argument;
    const opdock_loop *loop = &iter->loop;
    const int operands = iter->plan->operands;
    const int64_t width = loop->axes[0].length;
    int64_t position = task_start(iter, task);
    int64_t left = task_start(iter, task + 1) - position;
    int64_t widest = width;
    bool direct = true;
    struct cursor cursor = {.stages = &iter->stages[task]};
    for (int i = 0; i < operands; i++) {
        cursor.grids[i] =
            (struct grid){operand_start(iter->plan, i) + loop->offset[i],
                          loop->ndim > 1 ? loop->axes[1].stride[i] : 0, loop->axes[0].stride[i]};
        widest = needs_stage(iter, i) ? STAGE_ELEMENTS : widest;
        direct &= !needs_stage(iter, i) && iter->plan->stored[i] == iter->plan->as[i];
    }
    for (int32_t axis = 0; axis < loop->ndim; axis++) {
        cursor_advance(&cursor, iter, axis, position % loop->axes[axis].length);
        position /= loop->axes[axis].length;
    }
    while (left > 0) {
        if (has_short_rows(loop) && cursor.index[0] == 0 && left >= width) {
            /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): an empty call never runs */
            int64_t rows = least_of(left, STAGE_ELEMENTS) / width;
            rows = least_of(rows, loop->axes[1].length - cursor.index[1]);
            run_staged(iter, cursor.stages, cursor.grids, rows, width);
            cursor_advance(&cursor, iter, 1, rows);
            left -= rows * width;
        } else if (iter->transposed && cursor.index[0] == 0 && left >= width) {
            /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): nor here */
            int64_t rows = least_of(left / width, loop->axes[1].length - cursor.index[1]);
            left -= run_transposed(iter, &cursor, rows) * width;
        } else if (iter->casts) {
            int64_t columns = least_of(left, width - cursor.index[0]);
            cast_run(iter->isa, iter->plan->stored, cursor.grids[0].at, cursor.grids[1].at, columns,
                     iter->stream, iter->ahead);
            cursor_advance(&cursor, iter, 0, columns);
            left -= columns;
        } else if (direct) {
            left -= run_direct(iter, &cursor, left);
        } else {
            int64_t columns =
                least_of(least_of(left, widest - output_misalignment(iter, &cursor, widest)),
                         width - cursor.index[0]);
            run_staged(iter, cursor.stages, cursor.grids, 1, columns);
            cursor_advance(&cursor, iter, 0, columns);
            left -= columns;
        }
    }
    if (iter->stream)
        stream_fence();
}

static bool shares_a_row(const struct iteration *iter) {
    const opdock_axis *axes = iter->loop.axes;
    for (int i = 1; iter->loop.ndim > 1 && i < iter->plan->operands; i++)
        if (axes[0].stride[i] && !axes[1].stride[i])
            return true;
    return false;
}

/* Chooses the parts and the prefetch distance of a large call with `inputs` full-size inputs. More
 * than two rows against a broadcast row would scatter the stores, so those two prefetch much
 * further instead. */
static void plan_reads(struct iteration *iter, const opdock_job *job, int64_t inputs) {
    iter->ahead = (int32_t)job->flags[FLAG_PREFETCH_BYTES];
    if (inputs == 1 && shares_a_row(iter)) {
        iter->parts = SHARING_ROWS;
        iter->ahead *= SHARING_AHEAD;
    } else if (inputs) {
        iter->parts = (int)((job->flags[FLAG_READ_STREAMS] + inputs - 1) / inputs);
    }
}

static void prepare(struct iteration *iter, const opdock_job *job, const opdock_pointwise *plan) {
    const opdock_arg *out = plan->arg[0];
    int64_t touched = 0; /* the bytes that the loop touches, which decide its time */
    int64_t distinct = 0;
    int64_t whole_inputs = 0;
    bool in_place = false;
    iter->plan = plan;
    opdock_loop_plan(&iter->loop, plan->arg, plan->operands);
    plan_transposed(iter);
    for (int i = 0; i < plan->operands; i++) {
        int64_t size = opdock_type_size(plan->stored[i]);
        touched += plan->arg[i]->count > 1 ? out->count * size : 0;
        distinct += plan->arg[i]->count * size;
        whole_inputs += i && plan->arg[i]->count == out->count;
        in_place |= i && plan->arg[i]->first == out->first;
    }
    int64_t run = has_short_rows(&iter->loop) ? STAGE_ELEMENTS : iter->loop.axes[0].length;
    iter->tasks = tasks_for(job, touched);
    iter->large = !iter->transposed && distinct >= job->flags[FLAG_STREAM_BYTES] &&
                  run * opdock_type_size(out->type) >= MIN_STREAMED_BYTES;
    iter->casts = casts_rows(iter);
    iter->parts = 1;
    iter->ahead = 0;
    if (iter->large)
        plan_reads(iter, job, whole_inputs);
    /* In place, the line to be written has just been read into the cache, so stores do not
     * stream. */
    iter->stream = iter->large && !in_place;
}

struct single_row {
    const opdock_pointwise *plan;
    row_kernel *kernel;
    struct row row;
};

static void run_single_row(void *argument, int64_t task) {
    const struct single_row *single = argument;
    (void)task;
    run_cached(single->plan, single->kernel, &single->row);
}

__attribute__((noinline)) static opdock_status
run_planned(const opdock_job *job, const opdock_pointwise *plan, row_kernel *kernel) {
    struct iteration iter;
    iter.kernel = kernel;
    iter.isa = isa_of(job);
    prepare(&iter, job, plan);
    void *stages = NULL;
    const opdock_status status =
        staging_acquire(job, (size_t)iter.tasks * sizeof *iter.stages, &stages);
    if (status != OPDOCK_OK)
        return status;
    iter.stages = stages;
    opdock_cpu_of(job)->parallel_for(job, iter.tasks, run_task, &iter);
    staging_release(stages);
    return OPDOCK_OK;
}

/* A small call that is already one contiguous row goes straight to the kernel, since planning it
 * would take longer than running it. */
opdock_status iteration_run(const opdock_job *job, const opdock_pointwise *plan,
                            row_kernel *kernel) {
    const int64_t count = plan->arg[0]->count;
    struct single_row single = {plan, kernel, {.at = {plan->arg[0]->first}, .count = count}};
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
            single.row.at[i] = arg->first;
        } else {
            flat &= arg->count <= 1;
            single.row.at[i] = operand_start(plan, i);
            single.row.broadcast |= 1U << i;
        }
    }
    if (!flat || is_worth_threads(job, bytes) || bytes >= job->flags[FLAG_STREAM_BYTES])
        return run_planned(job, plan, kernel);
    opdock_cpu_of(job)->parallel_for(job, 1, run_single_row, &single);
    return OPDOCK_OK;
}

void iteration_describe(const opdock_job *job, const opdock_pointwise *plan, char *text,
                        size_t capacity) {
    struct iteration iter;
    prepare(&iter, job, plan);
    int staged = 0;
    for (int i = 0; i < plan->operands; i++)
        staged += needs_stage(&iter, i);
    int64_t width = iter.loop.axes[0].length;
    snprintf(text, capacity, "%" PRId64 " x %" PRId64 " elements on %" PRId64 " thread%s%s%s",
             iter.loop.count / width, width, iter.tasks, iter.tasks == 1 ? "" : "s",
             iter.transposed                                         ? ", turned in tiles"
             : (staged && !iter.casts) || has_short_rows(&iter.loop) ? ", staged in L1"
                                                                     : "",
             iter.stream ? ", streaming stores" : "");
}
