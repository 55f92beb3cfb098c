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
                                                 .heads = from->shape[2] ? from->shape[1] : 0,
                                                 .divisor = 1,
                                                 .to_type = to->type};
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
    return plan;
}

/* Sines are shared among more heads only while there are waves of blocks to spare. Those of 16 bits
 * cost so little that only a team that also waits for its id gains from that. */
static int32_t rounds_for(const opdock_job *job, const struct plan *plan) {
    const struct rope_args *args = &plan->args;
    enum { LEAST_BLOCKS = 24 };
    const int64_t heads = args->parts->heads;
    const int64_t blocks =
        (args->tokens * heads << args->team_log2) / ROPE_ROUND_HEADS / ROPE_THREADS;
    const int64_t spare = blocks / (LEAST_BLOCKS * (int64_t)opdock_cuda_of(job)->multiprocessors);
    const int64_t asked = divide_up(job->flags[FLAG_ROPE_HEADS], ROPE_ROUND_HEADS);
    const bool gains = args->ids.first || opdock_type_size(plan->type) > 2;
    return (int32_t)(!gains ? 1 : asked ? asked : spare ? 2 : 1);
}

static bool is_plain(const struct plan *plan, int64_t threads) {
    const struct rope_args *args = &plan->args;
    const int64_t features = 2 * plan->pack << args->team_log2;
    bool plain = plan->wide && plan->type != OPDOCK_F64 && args->frequencies.aligned &&
                 2 * args->parts->pairs == features && threads <= INT32_MAX &&
                 args->teams <= INT32_MAX >> 8;
    for (const struct rope_part *part = args->parts; part < args->parts + ROPE_PARTS; part++)
        plain &=
            !part->heads ||
            (part->features == features &&
             (part->to_type == plan->type ||
              (plan->type == OPDOCK_F32 && part->to_type == OPDOCK_F16)) &&
             part->divisor == 1 &&
             (!part->weight.first || (part->weight.aligned && part->weight.type == plan->type)));
    return plain;
}

static opdock_status launch(const opdock_job *job, struct plan *plan) {
    struct rope_args *args = &plan->args;
    if (most_of(args->parts->features, args->parts[ROPE_V].features) > INT32_MAX / 2)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "a head has 2^30 features or more");
    const int64_t units = divide_up(args->parts->features, plan->wide ? 2 * plan->pack : 2);
    args->team_log2 = opdock_ceil_log2(least_of(most_of(units, 1), 1 << WARP_LOG2));
    args->rounds = rounds_for(job, plan);
    for (struct rope_part *part = args->parts; part < args->parts + ROPE_PARTS; part++) {
        part->first_team = args->teams;
        part->teams = divide_up(part->heads, (int64_t)ROPE_ROUND_HEADS * args->rounds);
        args->teams += part->teams;
    }
    const int64_t threads = args->tokens * args->teams << args->team_log2;
    const struct grid grid = {divide_up(threads, ROPE_THREADS), ROPE_THREADS, 0};
    args->early_blocks = early_blocks(job, 2L * ROPE_PACK_BYTES * ROPE_ROUND_HEADS * ROPE_THREADS);
    const bool norms = args->parts[ROPE_Q].weight.first || args->parts[ROPE_K].weight.first;
    const enum rope_work work = norms ? NORMS_AND_PUTS : args->ids.first ? PUTS : TURNS;
    const void *kernel = is_plain(plan, grid.blocks * ROPE_THREADS)
                             ? plain_rope_kernel(plan->type, work, args->interleaved)
                             : rope_kernel(plan->type, plan->wide);
    return grid.blocks ? start_kernel(job, kernel, args, grid) : OPDOCK_OK;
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
