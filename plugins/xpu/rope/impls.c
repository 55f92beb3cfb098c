/* Plans and launches rope and rope_put: see rope.cl. */
#include "kernel_args.h"
#include "runs/runs.h"

#include "rope_kernel_args_h.h"
#include "rope_rope_cl.h"

#include <opdock/sdk/rope.h>

static const char *const settings[] = {"WIDE", "TYPE", "PUTS", NULL};
static const char *const sources[] = {rope_kernel_args_h, rope_rope_cl, NULL};
static const struct kernel_def def = {"rope", settings, sources, add_run_sources};

/* The second run of a unit is aligned only if the pairs are whole runs. */
static struct view view_for(const opdock_arg *tensor, int64_t pairs) {
    struct view view = view_of(tensor);
    view.aligned &= !tensor || pairs % RUN == 0;
    return view;
}

static struct heads heads_of(const opdock_arg *tensor, int64_t pairs) {
    return (struct heads){view_for(tensor, pairs), stride_from_end(tensor, 3),
                          stride_from_end(tensor, 2)};
}

/* Fills in the paths, and returns whether they are all aligned. */
static bool plan_paths(struct rope_args *args, const opdock_rope_put_call *call, bool wide) {
    const opdock_arg *from[] = {call->rope.x, call->k, call->v};
    const opdock_arg *to[] = {call->rope.out, call->k_table, call->v_table};
    const opdock_arg *weights[] = {call->q_weight, call->k_weight, NULL};
    const double divisors[] = {1, call->k_scale, call->v_scale};
    bool aligned = true;
    for (int i = 0; i < PATHS; i++) {
        struct path *path = &args->paths[i];
        const int64_t pairs = i == V ? 0 : call->rope.pairs;
        *path = (struct path){.weight = view_for(weights[i], pairs),
                              .first_head = args->heads,
                              .pairs = pairs,
                              .divisor = number_bits(divisors[i], wide)};
        if (!from[i] || !to[i] || !to[i]->count)
            continue;
        path->from = heads_of(from[i], pairs);
        path->to = heads_of(to[i], pairs);
        path->features = from[i]->shape[2];
        args->heads += from[i]->shape[1];
        args->units = most_of(args->units, divide_up(pairs, RUN) +
                                               divide_up(path->features - 2 * pairs, 2L * RUN));
        aligned &= path->from.view.aligned && path->to.view.aligned && path->weight.aligned;
    }
    return aligned;
}

static bool is_f64(const opdock_arg *tensor) {
    return tensor && tensor->type == OPDOCK_F64;
}

static opdock_status run_kernel(const opdock_job *job, bool shrunk, const void *user) {
    const opdock_rope_put_call *call = user;
    const opdock_rope_call *rope = &call->rope;
    const bool wide = is_f64(rope->x) || is_f64(call->k_table) || is_f64(call->v_table);
    const int32_t group = group_size_from_flag(job, FLAG_ROW_GROUP);
    struct rope_args args = {.positions = view_of(rope->positions),
                             .frequencies = view_of(rope->frequencies),
                             .ids = view_of(call->ids),
                             .norm = norm_of(NULL, call->eps, call->weight_offset, wide),
                             .slots = call->slots,
                             .scale = number_bits(rope->scale, wide),
                             .interleaved = rope->interleaved};
    (void)shrunk;
    const bool typed = plan_paths(&args, call, wide) && !wide && rope->x->count >= TYPED_ELEMENTS;
    args.lanes_log2 = (uint32_t)opdock_ceil_log2(least_of(args.units, least_of(group, MAX_LANES)));
    args.blocks = divide_up(args.heads, group >> args.lanes_log2);
    const struct launch launch = {
        .variant = {&def, group, {wide, typed ? (int32_t)rope->x->type : -1, !typed || call->ids}},
        .groups = rope->tokens * args.blocks,
        .buffer_count = 11,
        .written = (1U << PATHS) - 1,
        .buffers = {buffer_of(rope->out), buffer_of(call->k_table), buffer_of(call->v_table),
                    buffer_of(rope->x), buffer_of(call->k), buffer_of(call->v),
                    buffer_of(rope->positions), buffer_of(rope->frequencies), buffer_of(call->ids),
                    buffer_of(call->q_weight), buffer_of(call->k_weight)},
        .args = &args,
        .args_bytes = sizeof args};
    if (!call->ids) /* a spare team must not look for an id */
        args.paths[K].first_head = args.paths[V].first_head = INT64_MAX;
    return launch_in_batches(job, launch, &args.first);
}

static opdock_status run_rope(const opdock_job *job) {
    const opdock_rope_put_call call = {.rope = opdock_rope_of(job)};
    return run_within_limits(job, NULL, run_kernel, &call);
}

static opdock_status run_rope_put(const opdock_job *job) {
    const opdock_rope_put_call call = opdock_rope_put_of(job);
    return run_within_limits(job, NULL, run_kernel, &call);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = 0;
    return types_refusal(job);
}

#define IMPL(op_name, runner)                                                                      \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = "teams", .op = (op_name), .kind = "xpu",              \
        .accepts = accepts, .run = (runner), .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES        \
    }

const opdock_impl *const rope_impls[] = {IMPL("rope", run_rope), IMPL("rope_put", run_rope_put),
                                         NULL};
