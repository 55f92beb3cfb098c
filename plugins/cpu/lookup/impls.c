/* take and put, for each instruction set. The tasks share the elements evenly, so a long row may be
 * split. A task prefetches the rows of the ids that follow, as the hardware cannot guess them. */
#include "simd/fence.h"
#include "weights/format.h"

#include <opdock/positions.h>
#include <opdock/sdk/lookup.h>
#include <opdock/sdk/loop.h>

#include <string.h>

enum { ROWS = OPDOCK_LOOKUP_ROWS, TABLE, IDS, VIEWS };

struct lookup {
    const struct isa *isa;
    opdock_lookup plan;
    opdock_loop runs;     /* over each run's first element */
    struct layout layout; /* of a packed table */
    int64_t blocks;       /* of BLOCK elements in a run, at which tasks may start */
    int64_t tasks;
    bool adjacent, stream;
};

static void divide(const struct lookup *call, struct strided to, struct strided from,
                   int64_t count) {
    _Alignas(LINE_BYTES) union {
        float f32[BLOCK];
        double f64[BLOCK];
    } stage;
    const bool wide = to.type == OPDOCK_F64 || from.type == OPDOCK_F64;
    const struct strided staged = contiguous(&stage, wide ? OPDOCK_F64 : OPDOCK_F32);
    const double scale = call->plan.scale;
    for (int64_t done = 0; done < count; done += BLOCK) {
        const int64_t part = least_of(BLOCK, count - done);
        strided_copy(call->isa, staged, strided_from(from, done), part);
        for (int64_t i = 0; wide && i < part; i++)
            stage.f64[i] /= scale;
        for (int64_t i = 0; !wide && i < part; i++)
            stage.f32[i] /= (float)scale;
        strided_copy(call->isa, strided_from(to, done), staged, part);
    }
}

/* strided_copy needs one side to be contiguous. */
static void copy_staged(const struct lookup *call, struct strided to, struct strided from,
                        int64_t count) {
    uint64_t stage[BLOCK];
    const struct strided staged = contiguous(stage, from.type);
    for (int64_t done = 0; done < count; done += BLOCK) {
        const int64_t part = least_of(BLOCK, count - done);
        strided_copy(call->isa, staged, strided_from(from, done), part);
        strided_copy(call->isa, strided_from(to, done), staged, part);
    }
}

static void move(const struct lookup *call, struct strided to, struct strided from, int64_t count) {
    if (call->plan.scale != 1)
        divide(call, to, from, count);
    else if (!call->adjacent)
        copy_staged(call, to, from, count);
    else if (call->plan.keeps_bits)
        call->isa->store_bytes(to.at, from.at, count * to.stride, call->stream);
    else
        call->isa->convert(to.at, to.type, from.at, from.type, count);
}

static void write_zeros(struct strided to, int64_t count) {
    const int64_t together = is_contiguous(to) ? count : 1;
    for (int64_t i = 0; i < count; i += together)
        memset(to.at + i * to.stride, 0, (size_t)(together * opdock_type_size(to.type)));
}

static void unpack_row(const struct lookup *call, struct strided to, int64_t id, int64_t first,
                       int64_t count) {
    _Alignas(LINE_BYTES) double values[BLOCK];
    for (int64_t done = 0; done < count; done += BLOCK) {
        unpack_block(call->isa, &call->layout, call->plan.views[TABLE].first, id,
                     (first + done) / BLOCK, values);
        strided_copy(call->isa, strided_from(to, done), contiguous(values, OPDOCK_F64),
                     least_of(BLOCK, count - done));
    }
}

/* Returns -1 for an id out of range. */
static int64_t id_at(const opdock_lookup *plan, int64_t offset) {
    const void *at = plan->views[IDS].first + offset;
    const int64_t id =
        plan->views[IDS].type == OPDOCK_I64 ? *(const int64_t *)at : *(const int32_t *)at;
    return (uint64_t)id < (uint64_t)plan->table_rows ? id : -1;
}

static struct strided run_at(const opdock_lookup *plan, int view, int64_t offset, int64_t first) {
    const int64_t step = opdock_run_step(plan, view);
    return (struct strided){plan->views[view].first + offset + first * step, step,
                            plan->views[view].type};
}

/* Moves `count` elements of a run from its `first` on. `offsets` has the run's, in each view. */
static void move_run(const struct lookup *call, const int64_t *offsets, int64_t first,
                     int64_t count) {
    const opdock_lookup *plan = &call->plan;
    const int64_t id = id_at(plan, offsets[IDS]);
    const struct strided rows = run_at(plan, ROWS, offsets[ROWS], first);
    if (id < 0) {
        if (!plan->puts)
            write_zeros(rows, count);
    } else if (plan->packed) {
        unpack_row(call, rows, id, first, count);
    } else {
        const struct strided table =
            run_at(plan, TABLE, offsets[TABLE] + id * plan->row_stride, first);
        move(call, plan->puts ? table : rows, plan->puts ? rows : table, count);
    }
}

static void prefetch_run(const struct lookup *call, const int64_t *offsets, int64_t ahead) {
    enum { MOST_BYTES = 512 };
    const opdock_lookup *plan = &call->plan;
    const int64_t *strides = call->runs.axes[0].stride;
    const int64_t id = id_at(plan, offsets[IDS] + ahead * strides[IDS]);
    if (id < 0)
        return;
    const struct strided run =
        run_at(plan, TABLE, offsets[TABLE] + ahead * strides[TABLE] + id * plan->row_stride, 0);
    for (int64_t at = 0; at < least_of(plan->run * run.stride, MOST_BYTES); at += LINE_BYTES)
        __builtin_prefetch(run.at + at);
}

static void find_run(const opdock_loop *runs, int64_t index, int64_t *offsets) {
    memcpy(offsets, runs->offset, VIEWS * sizeof *offsets);
    for (const opdock_axis *axis = runs->axes; index; index /= axis++->length)
        for (int view = 0; view < VIEWS; view++)
            offsets[view] += index % axis->length * axis->stride[view];
}

static void run_task(void *argument, int64_t task) {
    enum { AHEAD = 4 }; /* runs */
    const struct lookup *call = argument;
    const opdock_axis *inner = call->runs.axes;
    const int64_t share = divide_up(call->runs.count * call->blocks, call->tasks);
    const bool prefetches = call->adjacent && !(call->plan.puts && call->stream);
    int64_t left = least_of(share, call->runs.count * call->blocks - task * share);
    int64_t block = task * share % call->blocks;
    int64_t offsets[VIEWS];
    for (int64_t run = task * share / call->blocks; left > 0;) {
        find_run(&call->runs, run, offsets);
        for (int64_t rest = inner->length - run % inner->length; rest && left > 0; rest--, run++) {
            if (prefetches && rest > AHEAD)
                prefetch_run(call, offsets, AHEAD);
            move_run(call, offsets, block * BLOCK,
                     least_of(left * BLOCK, call->plan.run - block * BLOCK));
            left -= call->blocks - block;
            block = 0;
            for (int view = 0; view < VIEWS; view++)
                offsets[view] += inner->stride[view];
        }
    }
    if (call->stream)
        stream_fence();
}

static opdock_status run(const opdock_job *job) {
    struct lookup call;
    const opdock_lookup *plan = &call.plan;
    opdock_plan_lookup(&call.plan, job);
    if (!plan->run)
        return OPDOCK_OK;
    const opdock_arg *views = plan->views;
    const int64_t bytes =
        views->count * (opdock_type_size(views[ROWS].type) + opdock_type_size(views[TABLE].type));
    opdock_loop_plan_rows(&call.runs, (const opdock_arg *[]){views, views + TABLE, views + IDS},
                          VIEWS);
    if (plan->packed)
        call.layout = layout_of(opdock_weight_of(&job->args[OPDOCK_TAKE_TABLE]));
    call.isa = isa_of(job);
    call.blocks = divide_up(plan->run, BLOCK);
    call.tasks = tasks_for(job, bytes);
    call.adjacent =
        !plan->packed && opdock_run_alignment(plan, ROWS) && opdock_run_alignment(plan, TABLE);
    call.stream = call.adjacent && plan->keeps_bits && bytes >= job->flags[FLAG_STREAM_BYTES];
    opdock_cpu_of(job)->parallel_for(job, call.tasks, run_task, &call);
    return OPDOCK_OK;
}

#define IMPL(set, op_name, impl_format)                                                            \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #set, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct isa *const){&isa_##set}, .available = isa_available,                \
        .fixed_priority = PRIORITY_##set, .run = run,                                              \
        .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES, .format = (impl_format)                    \
    }

const opdock_impl *const lookup_impls[] = {EACH_ISA(IMPL, "take", &panels_format),
                                           EACH_ISA(IMPL, "put", NULL), NULL};
