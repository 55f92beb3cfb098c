/* cuda/teams: rope and rope_put at any strides. */
#include "kernel_args.h"

#include <opdock/sdk/rope.h>

static struct heads heads_of(const opdock_arg *tensor) {
    return (struct heads){tensor->first, byte_stride(tensor, 0), byte_stride(tensor, 1),
                          vector_stride(tensor)};
}

/* Whether each of the tensor's heads is whole packs of so many elements. */
static bool is_in_packs(const opdock_arg *tensor, int64_t pack) {
    const struct heads heads = heads_of(tensor);
    return !tensor->count || (is_aligned_vector(tensor) && tensor->shape[2] % pack == 0 &&
                              (heads.row | heads.head) % ROPE_PACK_BYTES == 0);
}

struct plan {
    struct rope_args args;
    opdock_type type;
    int64_t pack;
    bool wide;
};

static void add_part(struct plan *plan, int which, const opdock_arg *from, const opdock_arg *to,
                     int64_t pairs) {
    plan->args.parts[which] = (struct rope_part){.from = heads_of(from),
                                                 .to = heads_of(to),
                                                 .features = from->shape[2],
                                                 .pairs = pairs,
                                                 .heads = from->shape[1],
                                                 .first_team = plan->args.teams,
                                                 .divisor = 1,
                                                 .to_type = to->type};
    plan->args.teams += divide_up(from->shape[1], ROPE_TEAM_HEADS);
    plan->wide &=
        pairs % plan->pack == 0 && is_in_packs(from, plan->pack) && is_in_packs(to, plan->pack);
}

static struct plan plan_q(const opdock_rope_call *call) {
    struct plan plan = {.args = {.tokens = call->tokens,
                                 .positions = index_vector_of(call->positions),
                                 .frequencies = float_vector_of(call->frequencies),
                                 .interleaved = call->interleaved,
                                 .scale = call->scale},
                        .type = call->x->type,
                        .pack = ROPE_PACK_BYTES / opdock_type_size(call->x->type),
                        .wide = true};
    add_part(&plan, ROPE_Q, call->x, call->out, call->pairs);
    plan.args.parts[ROPE_K].first_team = plan.args.parts[ROPE_V].first_team = plan.args.teams;
    return plan;
}

static opdock_status launch(const opdock_job *job, struct plan *plan) {
    struct rope_args *args = &plan->args;
    if (most_of(args->parts->features, args->parts[ROPE_V].features) > INT32_MAX / 2)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "a head has 2^30 features or more");
    const int64_t units = divide_up(args->parts->features, plan->wide ? 2 * plan->pack : 2);
    args->team_log2 = opdock_ceil_log2(least_of(most_of(units, 1), 1 << WARP_LOG2));
    const struct grid grid = {
        divide_up(args->tokens * args->teams << args->team_log2, ROPE_THREADS), ROPE_THREADS, 0};
    return grid.blocks ? start_kernel(job, rope_kernel(plan->type, plan->wide), args, grid)
                       : OPDOCK_OK;
}

static opdock_status run_rope(const opdock_job *job) {
    const opdock_rope_call call = opdock_rope_of(job);
    struct plan plan = plan_q(&call);
    return launch(job, &plan);
}

static opdock_status run_rope_put(const opdock_job *job) {
    const opdock_rope_put_call call = opdock_rope_put_of(job);
    struct plan plan = plan_q(&call.rope);
    struct rope_args *args = &plan.args;
    add_part(&plan, ROPE_K, call.k, call.k_table, call.rope.pairs);
    add_part(&plan, ROPE_V, call.v, call.v_table, 0);
    args->parts[ROPE_Q].weight = float_vector_of(call.q_weight);
    args->parts[ROPE_K].weight = float_vector_of(call.k_weight);
    args->parts[ROPE_K].divisor = call.k_scale;
    args->parts[ROPE_V].divisor = call.v_scale;
    args->ids = index_vector_of(call.ids);
    args->slots = call.slots;
    args->eps = call.eps;
    args->weight_offset = call.weight_offset;
    return launch(job, &plan);
}

#define IMPL(op_name, ...)                                                                         \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = "teams", .op = #op_name, .kind = "cuda",              \
        .available = kernels_available, .fixed_priority = 50, .run = run_##op_name, __VA_ARGS__    \
    }

const opdock_impl *const rope_impls[] = {
    IMPL(rope, .types = OPDOCK_BASIC_TYPES),
    IMPL(rope_put, .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES), NULL};
