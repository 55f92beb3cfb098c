/* Plans and launches take and put: see lookup.cl. */
#include "kernel_args.h"
#include "weights/format.h"

#include "lookup_kernel_args_h.h"
#include "lookup_lookup_cl.h"

#include <opdock/positions.h>
#include <opdock/sdk/lookup.h>
#include <opdock/sdk/number.h>

static const char *const settings[] = {WEIGHT_SETTINGS, "MOVES", NULL};
static const char *const sources[] = {lookup_kernel_args_h, lookup_lookup_cl, NULL};
static const struct kernel_def move = {"move", settings, sources, add_weight_sources};
static const struct kernel_def cast = {"cast", settings, sources, add_weight_sources};

struct lookup {
    const opdock_job *job;
    struct launch launch;
    struct lookup_args args;
};

static struct view view_in(const opdock_lookup *plan, int view) {
    const opdock_arg *arg = &plan->views[view];
    const int64_t vector_bytes = least_of((int64_t)RUN * opdock_type_size(arg->type), VECTOR_BYTES);
    return (struct view){offset_of(arg), opdock_run_step(plan, view), arg->type,
                         plan->run % RUN == 0 && opdock_run_alignment(plan, view) >= vector_bytes};
}

/* A work-item takes several units only if the device is full without that. */
static void plan_move(struct lookup *call, const opdock_lookup *plan, int32_t group) {
    enum { ITEMS_PER_COMPUTE_UNIT = 2048 };
    struct lookup_args *args = &call->args;
    const int64_t full =
        (int64_t)opdock_opencl_of(call->job)->compute_units * ITEMS_PER_COMPUTE_UNIT;
    const int64_t size = opdock_type_size(plan->views[ROWS].type);
    const int64_t bytes = most_of(
        size, least_of(opdock_run_alignment(plan, ROWS), opdock_run_alignment(plan, TABLE)));
    const int64_t unit = bytes / size;
    args->unit_bytes = (uint32_t)bytes;
    args->rows.step *= unit;
    args->table.step *= unit;
    args->units = plan->run / unit;
    args->item_units = (uint32_t)most_of(1, least_of(MAX_UNITS, plan->views->count / unit / full));
    call->launch.variant = untyped_variant(&move, group, false);
    call->launch.variant.settings[SET_KERNEL_SPECIFIC] = true;
}

static void plan_cast(struct lookup *call, const opdock_lookup *plan, int32_t group) {
    struct lookup_args *args = &call->args;
    if (plan->packed)
        args->weight = weight_of(&call->job->args[OPDOCK_TAKE_TABLE]);
    const bool wide = args->rows.type == OPDOCK_F64 || args->table.type == OPDOCK_F64 ||
                      (plan->packed && holds_f64(&args->weight));
    args->scale =
        opdock_round_number(opdock_float_value(plan->scale), wide ? OPDOCK_F64 : OPDOCK_F32);
    args->units = divide_up(plan->run, RUN);
    args->item_units = 1;
    call->launch.variant = untyped_variant(&cast, group, wide);
}

static opdock_status run_piece(const opdock_loop *piece, const void *user) {
    const struct lookup *call = user;
    struct lookup_args args = call->args;
    struct launch launch = call->launch;
    args.runs = row_axes_of(piece);
    launch.groups =
        divide_up(piece->count * args.segments << args.lanes_log2, launch.variant.group_size);
    launch.args = &args;
    return launch_in_batches(call->job, launch, &args.first);
}

static opdock_status run_kernel(const opdock_job *job, bool shrunk, const void *user) {
    const opdock_lookup *plan = user;
    const opdock_arg *views = plan->views;
    const int32_t group = group_size_from_flag(job, FLAG_ROW_GROUP);
    struct lookup call = {
        job,
        {.buffer_count = OPDOCK_LOOKUP_VIEWS,
         .written = 1U << (plan->puts ? TABLE : ROWS),
         .buffers = {buffer_of(&views[ROWS]), buffer_of(&views[TABLE]), buffer_of(&views[IDS])},
         .args_bytes = sizeof call.args},
        {.rows = view_in(plan, ROWS),
         .table = view_in(plan, TABLE),
         .ids_start = offset_of(&views[IDS]),
         .length = plan->run,
         .table_rows = plan->table_rows,
         .row_stride = plan->row_stride,
         .puts = plan->puts,
         .long_ids = views[IDS].type == OPDOCK_I64,
         .packed = plan->packed,
         .scaled = plan->scale != 1}};
    opdock_loop runs;
    (void)shrunk;
    (plan->keeps_bits ? plan_move : plan_cast)(&call, plan, group);
    const int64_t items = divide_up(call.args.units, call.args.item_units);
    call.args.lanes_log2 = (uint32_t)opdock_ceil_log2(least_of(items, group));
    call.args.segments = divide_up(items, (int64_t)1 << call.args.lanes_log2);
    opdock_loop_plan_rows(&runs, (const opdock_arg *[]){views, views + TABLE, views + IDS},
                          OPDOCK_LOOKUP_VIEWS);
    return run_in_pieces(&runs, FEW_AXES, MAX_ROWS, run_piece, &call);
}

static opdock_status run(const opdock_job *job) {
    opdock_lookup plan;
    opdock_plan_lookup(&plan, job);
    return plan.run ? run_within_limits(job, NULL, run_kernel, &plan) : OPDOCK_OK;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    opdock_lookup plan;
    opdock_plan_lookup(&plan, job);
    *scratch_bytes = 0;
    return plan.keeps_bits ? NULL : types_refusal(job);
}

#define IMPL(op_name, impl_format)                                                                 \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = "teams", .op = (op_name), .kind = "xpu",              \
        .accepts = accepts, .run = run, .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,            \
        .format = (impl_format)                                                                    \
    }

const opdock_impl *const lookup_impls[] = {IMPL("take", &planes_format), IMPL("put", NULL), NULL};
