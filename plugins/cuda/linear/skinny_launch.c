/* cuda/skinny: which calls it takes, and with which of its kernels. See skinny.cuh. */
#include "launch.h"

#include <opdock/sdk/number.h>

#include <inttypes.h>
#include <stdio.h>

/* Each block rounds x for itself, so with more, a kernel of its own is faster. */
enum { MAX_ROUNDED_TOKENS = 16 };

/* With ids, a pass has room for about twice an expert's fair share, so that few need a second. */
static int32_t most_pass_tokens(const opdock_linear_call *call, bool rounds) {
    if (!call->ids)
        return MAX_PASS_TOKENS;
    if (pairs_go_alone(call))
        return 1;
    const int64_t wanted = most_of(divide_up(2 * call->tokens * call->slots, call->experts), 8);
    return 1 << opdock_ceil_log2(least_of(wanted, rounds ? 8 : MAX_PASS_TOKENS));
}

/* The `data` of linear_qkv's implementation. */
static const char of_qkv;

static opdock_linear_call call_of(const opdock_job *job) {
    return job->data == &of_qkv ? opdock_linear_qkv_of(job).joined : opdock_linear_of(job);
}

const char *plan_skinny(const opdock_job *job, opdock_linear_call call, struct skinny_plan *plan) {
    const char *refusal = read_product(&call, plan);
    if (refusal)
        return refusal;
    if (call.depth % 8 || !is_aligned_vector(call.x) || plan->args.x.row_stride % 16)
        return "it needs x's rows to be contiguous, and whole pieces of 16 aligned bytes";
    if (call.norm_weight &&
        (!is_aligned_vector(call.norm_weight) ||
         (call.norm_weight->type != plan->type && call.norm_weight->type != OPDOCK_F32)))
        return "it needs a contiguous, aligned norm_weight in bf16 or f32";
    cut_tokens(&call, plan, most_pass_tokens(&call, rounds_x(&plan->args)));
    if (rounds_x(&plan->args) && plan->args.cut.pass_tokens > MAX_ROUNDED_TOKENS)
        return "it normalises or rounds at most 16 tokens";
    plan->kernel = (plan->type == OPDOCK_F16 ? skinny_kernel_f16 : skinny_kernel_bf16)(
        plan->args.weights->coding, plan->args.cut.pass_tokens);
    return skinny_cut_call(plan, job);
}

opdock_status start_skinny(const opdock_job *job, struct skinny_plan *plan) {
    take_other_half(plan, job);
    return start_clusters(job, plan->kernel.function, &plan->args, plan->grid,
                          1 << plan->args.cut.parts_log2);
}

/* linear_qkv has one for each run of weights that are laid out alike. */
struct plans {
    int count;
    struct skinny_plan at[3];
};

static const char *plan_qkv(const opdock_job *job, struct plans *plans) {
    const opdock_linear_qkv_call qkv = opdock_linear_qkv_of(job);
    int64_t column = 0;
    for (int first = 0, end = 0; first < 3; first = end) {
        struct skinny_plan *plan = &plans->at[plans->count++];
        struct skinny_args *args = &plan->args;
        opdock_linear_call call = qkv.joined;
        call.weight = qkv.weights[first];
        call.rows = 0;
        do {
            const int64_t rows = opdock_weight_of(qkv.weights[end]).rows;
            if (!rows || (end < 2 && rows % TILE_ROWS))
                return "it needs rows in each weight, in q_weight and k_weight multiples of 16";
            call.width = call.rows += rows;
        } while (++end < 3 && is_laid_out_alike(call.weight, qkv.weights[end]));
        const char *refusal = plan_skinny(job, call, plan);
        if (refusal)
            return refusal;
        read_seams(qkv.weights + first, end - first, args);
        args->out.first += column * args->out.column_stride;
        if (call.bias)
            args->biases->first += column * args->biases->column_stride;
        column += call.rows;
    }
    return NULL;
}

static const char *make_plans(const opdock_job *job, struct plans *plans) {
    plans->count = job->data != &of_qkv;
    return plans->count ? plan_skinny(job, call_of(job), plans->at) : plan_qkv(job, plans);
}

/* Past these, a library's dense product is faster, even after unpacking. No library takes ids,
 * and one needs three launches for linear_qkv. A norm is better a step of its own once x would
 * crowd the ring. */
static int32_t priority(const opdock_job *job) {
    enum { DENSE_TOKENS = 16, QUANTISED_TOKENS = 256, NORMALISED_TOKENS = 4 };
    const opdock_linear_call call = call_of(job);
    const bool dense = opdock_is_float(opdock_weight_of(call.weight).encoding.value);
    const int64_t most = job->data == &of_qkv ? MAX_PASS_TOKENS
                         : dense              ? DENSE_TOKENS
                                              : QUANTISED_TOKENS;
    const bool crowded = call.norm_weight && call.tokens > NORMALISED_TOKENS;
    return call.ids || (!crowded && call.tokens <= most) ? SKINNY_PRIORITY
                                                         : OPDOCK_STEPS_PRIORITY - 10;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct plans plans;
    plans.at->grouping = (struct group_args){0};
    const char *refusal = call_of(job).out->count ? make_plans(job, &plans) : NULL;
    *scratch_bytes = (size_t)groups_scratch_bytes(&plans.at->grouping);
    return refusal;
}

static opdock_status run(const opdock_job *job) {
    struct plans plans;
    const char *refusal = make_plans(job, &plans);
    opdock_status status = refusal ? job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", refusal)
                                   : group_tokens(job, plans.at);
    for (int i = 0; i < plans.count && status == OPDOCK_OK; i++)
        status = start_skinny(job, &plans.at[i]);
    return status;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct plans plans;
    const struct skinny_plan *plan = plans.at;
    const struct skinny_cut *cut = &plan->args.cut;
    if (!call_of(job).out->count || make_plans(job, &plans))
        snprintf(text, capacity, "no elements");
    else
        snprintf(text, capacity,
                 "%" PRId64 " blocks of %d tokens; K among %d blocks x %d warps; "
                 "%d rounds of %d stages through a ring of %d; x %s%s",
                 plan->grid.blocks, cut->pass_tokens, 1 << cut->parts_log2,
                 SKINNY_WARPS >> cut->row_warps_log2, cut->rounds, cut->stages,
                 plan->args.memory.slots,
                 plan->args.memory.x_stages < cut->stages ? "streamed" : "held",
                 plans.count > 1 ? "; more launches for weights of another layout" : "");
}

const opdock_impl skinny_impl = {.size = sizeof skinny_impl,
                                 .name = "skinny",
                                 .op = "linear",
                                 .kind = "cuda",
                                 .available = kernels_available,
                                 .priority = priority,
                                 .accepts = accepts,
                                 .run = run,
                                 .describe = describe,
                                 .format = &fragments_format};

const opdock_impl skinny_qkv_impl = {.size = sizeof skinny_qkv_impl,
                                     .name = "skinny",
                                     .op = "linear_qkv",
                                     .kind = "cuda",
                                     .data = &of_qkv,
                                     .available = kernels_available,
                                     .priority = priority,
                                     .accepts = accepts,
                                     .run = run,
                                     .describe = describe,
                                     .format = &fragments_format};
