/* Feeds any layout and any mix of dtypes to a row kernel.
 *
 * Each thread takes one range of the output. An operand that is adjacent or constant along a row,
 * and of the kernel's type, is read where it lies. Any other passes through a stage on the stack,
 * a few hundred elements at a time, which stays in L1. Short rows are taken several at once.
 *
 * A core's prefetcher runs only so far ahead in one stream, so a large call reads several distant
 * parts of its range in turn. */
#include "sweep.h"

#include "move.h"
#include "plugin.h"
#include "simd/fence.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>

enum {
    STAGE_ELEMENTS = 512,
    SHORT_ROW = 24,           /* below this, staging costs less than a call for each row */
    SHORTEST_STREAMED = 1024, /* bytes of output in a row */
    SHORTEST_PART = 8192,     /* elements */
    SHARING_PARTS = 8,        /* rows that take turns against a row that they share */
    STAGGER_PERIOD = 512,
    STAGGER = 3 * LINE_BYTES,
    TASK_GRAIN = LINE_BYTES /* elements, so that tasks do not share a line of output */
};

struct sweep {
    const opdock_pointwise *plan;
    row_kernel *kernel;
    converter *convert;
    int64_t tasks;
    int parts; /* to read in turn */
    bool stream;
    unsigned cold;
    int32_t ahead;
    opdock_loop loop;
};

static char *first_of(const opdock_pointwise *plan, int operand) {
    const opdock_arg *arg = plan->arg[operand];
    return opdock_is_tensor(arg) ? arg->first : (char *)&plan->bits[operand];
}

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* The row's `count` elements from `first` on, in one of its twins. */
static struct row piece_of(const opdock_pointwise *plan, const struct row *row, int twin,
                           int64_t first, int64_t count) {
    struct row piece = {.count = count, .repeats = row->repeats};
    for (int i = 0; i < plan->operands; i++) {
        piece.at[i] = row->at[i] + (twin ? twin * row->gap[i] : 0);
        piece.at[i] += row->repeats >> i & 1 ? 0 : first * opdock_type_size(plan->as[i]);
    }
    return piece;
}

/* Twins and streaming stores need whole cache lines, so the ends go separately. */
static void run_in_lines(const struct sweep *sweep, const struct row *row) {
    const opdock_pointwise *plan = sweep->plan;
    const int size_log2 = __builtin_ctz((unsigned)opdock_type_size(plan->as[0]));
    int64_t head = least((int64_t)(-(uintptr_t)row->at[0] % LINE_BYTES) >> size_log2, row->count);
    int64_t tail = (row->count - head) & ((LINE_BYTES >> size_log2) - 1);
    for (int twin = 0; (head || tail) && twin <= row->twins; twin++) {
        const struct row ends[] = {piece_of(plan, row, twin, 0, head),
                                   piece_of(plan, row, twin, row->count - tail, tail)};
        sweep->kernel(&ends[0]);
        sweep->kernel(&ends[1]);
    }
    struct row body = *row;
    for (int i = 0; head && i < plan->operands; i++)
        body.at[i] += row->repeats >> i & 1 ? 0 : head * opdock_type_size(plan->as[i]);
    body.count -= head + tail;
    body.stream = sweep->stream;
    sweep->kernel(&body);
}

static inline void run_kernel(const struct sweep *sweep, const struct row *row, bool may_stream) {
    if (row->twins || (may_stream && sweep->stream))
        run_in_lines(sweep, row);
    else
        sweep->kernel(row);
}

static struct grid packed(void *stage, int64_t size, int64_t columns) {
    return (struct grid){stage, size * columns, size};
}

static bool is_packed(struct grid grid, int64_t size, int64_t rows, int64_t columns) {
    return grid.column_stride == size && (rows == 1 || grid.row_stride == size * columns);
}

/* At most STAGE_ELEMENTS elements, unless all that is staged is one element that repeats. */
static void run_tile(const struct sweep *sweep, const struct grid *grids, int64_t rows,
                     int64_t columns) {
    const opdock_pointwise *plan = sweep->plan;
    alignas(LINE_BYTES) uint64_t stages[OPDOCK_LOOP_OPERANDS + 1][STAGE_ELEMENTS];
    struct row row = {.count = rows * columns, .ahead = sweep->ahead};
    for (int i = 1; i < plan->operands; i++) {
        int size = opdock_type_size(plan->stored[i]);
        bool converts = plan->stored[i] != plan->as[i];
        bool repeats = !grids[i].column_stride && (rows == 1 || !grids[i].row_stride);
        row.repeats |= (unsigned)repeats << i;
        row.at[i] = grids[i].at;
        if (!repeats && !is_packed(grids[i], size, rows, columns)) {
            row.at[i] = (char *)stages[converts ? OPDOCK_LOOP_OPERANDS : i];
            move_grid(packed(row.at[i], size, columns), grids[i], size, rows, columns);
        }
        if (converts) {
            sweep->convert(stages[i], plan->as[i], row.at[i], plan->stored[i],
                           repeats ? 1 : row.count);
            row.at[i] = (char *)stages[i];
        }
        row.cold |= row.at[i] == grids[i].at ? sweep->cold & 1U << i : 0;
    }
    int size = opdock_type_size(plan->as[0]);
    bool direct = is_packed(grids[0], size, rows, columns);
    row.at[0] = direct ? grids[0].at : (char *)stages[0];
    run_kernel(sweep, &row, direct);
    if (!direct)
        move_grid(grids[0], packed(stages[0], size, columns), size, rows, columns);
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

/* A place in the loop. */
struct cursor {
    int64_t index[OPDOCK_MAX_RANK];
    struct grid grids[OPDOCK_LOOP_OPERANDS];
};

/* Moves by `steps` along an axis, at most to its end, and from there to the start of the next. */
static void advance(struct cursor *cursor, const opdock_loop *loop, int operands, int32_t axis,
                    int64_t steps) {
    for (; axis < loop->ndim; axis++, steps = 1) {
        bool wraps = cursor->index[axis] + steps == loop->axes[axis].length;
        steps = wraps ? -cursor->index[axis] : steps;
        cursor->index[axis] += steps;
        for (int i = 0; i < operands; i++)
            cursor->grids[i].at += steps * loop->axes[axis].stride[i];
        if (!wraps)
            return;
    }
}

static int64_t task_start(const struct sweep *sweep, int64_t task) {
    int64_t count = sweep->loop.count;
    return task == sweep->tasks ? count : count / sweep->tasks * task / TASK_GRAIN * TASK_GRAIN;
}

/* The rest of a row (axis 0) or of several rows (axis 1), as parts of so many steps each. */
struct cut {
    int32_t axis;
    int64_t parts, steps;
};

/* Parts of the output must be aligned alike. */
static struct cut cut_rows(const struct sweep *sweep, const struct cursor *cursor, int64_t left) {
    const opdock_axis *axes = sweep->loop.axes;
    struct cut cut = {1, sweep->parts, 0};
    if (sweep->loop.ndim == 1 || cursor->index[0])
        return cut;
    cut.steps = least(axes[1].length - cursor->index[1], left / axes[0].length) / cut.parts;
    cut.steps -= axes[1].stride[0] % LINE_BYTES ? cut.steps % LINE_BYTES : 0;
    return cut;
}

/* Parts a whole number of pages apart would compete for one set of the cache, and each load would
 * wait for the store before it, so they are staggered. */
static struct cut cut_row(const struct sweep *sweep, int64_t columns) {
    if (sweep->parts == 1 || columns < 2 * (int64_t)SHORTEST_PART)
        return (struct cut){0, 1, columns};
    int64_t parts = least(sweep->parts, columns / SHORTEST_PART);
    return (struct cut){0, parts, columns / parts / STAGGER_PERIOD * STAGGER_PERIOD - STAGGER};
}

/* For operands that need no stage. Returns how many elements it did. */
static int64_t run_direct(const struct sweep *sweep, struct cursor *cursor, struct row row,
                          int64_t left) {
    const opdock_loop *loop = &sweep->loop;
    const int operands = sweep->plan->operands;
    struct cut cut = cut_rows(sweep, cursor, left);
    if (!cut.steps)
        cut = cut_row(sweep, least(left, loop->axes[0].length - cursor->index[0]));
    int64_t gap[OPDOCK_LOOP_OPERANDS];
    for (int i = 0; i < operands; i++)
        gap[i] = cut.steps * loop->axes[cut.axis].stride[i];
    row.gap = gap;
    row.twins = (int)cut.parts - 1;
    row.count = cut.axis ? loop->axes[0].length : cut.steps;
    const int64_t rows = cut.axis ? cut.steps : 1;
    for (int64_t r = 0; r < rows; r++) {
        for (int i = 0; i < operands; i++)
            row.at[i] = cursor->grids[i].at + r * cursor->grids[i].row_stride;
        run_kernel(sweep, &row, true);
    }
    advance(cursor, loop, operands, cut.axis, cut.steps * cut.parts);
    return rows * row.count * cut.parts;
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
    struct row row = {.cold = sweep->cold, .ahead = sweep->ahead};
    struct cursor cursor = {0};
    for (int i = 0; i < operands; i++) {
        cursor.grids[i] =
            (struct grid){first_of(sweep->plan, i) + loop->offset[i],
                          loop->ndim > 1 ? loop->axes[1].stride[i] : 0, loop->axes[0].stride[i]};
        widest = needs_stage(sweep, i) ? STAGE_ELEMENTS : widest;
        direct &= !needs_stage(sweep, i) && sweep->plan->stored[i] == sweep->plan->as[i];
        row.repeats |= (unsigned)!loop->axes[0].stride[i] << i;
    }
    for (int32_t axis = 0; axis < loop->ndim; axis++) {
        advance(&cursor, loop, operands, axis, place % loop->axes[axis].length);
        place /= loop->axes[axis].length;
    }
    while (left > 0) {
        if (has_short_rows(loop) && cursor.index[0] == 0 && left >= width) {
            /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): an empty call never runs */
            int64_t rows = least(left, STAGE_ELEMENTS) / width;
            rows = least(rows, loop->axes[1].length - cursor.index[1]);
            run_tile(sweep, cursor.grids, rows, width);
            advance(&cursor, loop, operands, 1, rows);
            left -= rows * width;
        } else if (direct) {
            left -= run_direct(sweep, &cursor, row, left);
        } else {
            int64_t columns = least(least(left, widest), width - cursor.index[0]);
            run_tile(sweep, cursor.grids, 1, columns);
            advance(&cursor, loop, operands, 0, columns);
            left -= columns;
        }
    }
    if (sweep->stream)
        stream_fence();
}

static void prepare(struct sweep *sweep, const opdock_job *job, const opdock_pointwise *plan) {
    const opdock_arg *out = plan->arg[0];
    int64_t touched = 0; /* by the loop, which is what costs time */
    int64_t distinct = 0;
    unsigned cold = 0;
    bool in_place = false;
    sweep->plan = plan;
    opdock_loop_plan(&sweep->loop, plan->arg, plan->operands);
    for (int i = 0; i < plan->operands; i++) {
        int64_t size = opdock_type_size(plan->stored[i]);
        touched += plan->arg[i]->count > 1 ? out->count * size : 0;
        distinct += plan->arg[i]->count * size;
        cold |= (unsigned)(plan->arg[i]->count == out->count) << i;
        in_place |= i && plan->arg[i]->first == out->first;
    }
    int64_t run = has_short_rows(&sweep->loop) ? STAGE_ELEMENTS : sweep->loop.axes[0].length;
    sweep->tasks = tasks_for(job, touched);
    bool large = distinct >= job->flags[FLAG_STREAM_BYTES];
    sweep->ahead = (int32_t)job->flags[FLAG_PREFETCH_BYTES];
    sweep->cold = large && sweep->ahead ? cold : 0;
    int64_t inputs = __builtin_popcount(cold >> 1);
    sweep->parts =
        large && inputs ? (int)((job->flags[FLAG_READ_STREAMS] + inputs - 1) / inputs) : 1;
    const opdock_axis *axes = sweep->loop.axes;
    for (int i = 1; large && sweep->loop.ndim > 1 && inputs == 1 && i < plan->operands; i++)
        if (axes[0].stride[i] && !axes[1].stride[i] && sweep->parts < SHARING_PARTS)
            sweep->parts = SHARING_PARTS;
    /* In place, the line to be written has just been read into the cache. */
    sweep->stream = large && !in_place && run * opdock_type_size(out->type) >= SHORTEST_STREAMED;
}

struct lone_row {
    row_kernel *kernel;
    struct row row;
};

static void run_lone_row(void *argument, int64_t task) {
    const struct lone_row *lone = argument;
    (void)task;
    lone->kernel(&lone->row);
}

__attribute__((noinline)) static void run_planned(const opdock_job *job,
                                                  const opdock_pointwise *plan, row_kernel *kernel,
                                                  converter *convert) {
    struct sweep sweep;
    sweep.kernel = kernel;
    sweep.convert = convert;
    prepare(&sweep, job, plan);
    opdock_cpu_of(job)->parallel_for(job, sweep.tasks, run_task, &sweep);
}

/* A small call that is one row as it stands goes straight to the kernel: to plan it would take
 * longer than to run it. */
void sweep_run(const opdock_job *job, const opdock_pointwise *plan, row_kernel *kernel,
               converter *convert) {
    struct lone_row lone = {kernel, {.count = plan->arg[0]->count}};
    int64_t bytes = 0;
    bool flat = true;
    for (int i = 0; i < plan->operands; i++) {
        const opdock_arg *arg = plan->arg[i];
        flat &= opdock_is_flat(arg, lone.row.count) && plan->stored[i] == plan->as[i];
        bytes += arg->count * opdock_type_size(plan->stored[i]);
        lone.row.at[i] = first_of(plan, i);
        lone.row.repeats |= (unsigned)(arg->count != lone.row.count) << i;
    }
    if (flat && bytes < 2 * job->flags[FLAG_THREAD_BYTES] && bytes < job->flags[FLAG_STREAM_BYTES])
        opdock_cpu_of(job)->parallel_for(job, 1, run_lone_row, &lone);
    else
        run_planned(job, plan, kernel, convert);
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
             staged || has_short_rows(&sweep.loop) ? ", staged in L1" : "",
             sweep.stream ? ", streaming stores" : "");
}
