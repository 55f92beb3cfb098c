/* cuda/skinny for moe, where so few tokens share experts that they need no grouping.
 *
 * A kernel with ids cannot fetch weights until the kernel before it has ended. The first product
 * here waits for that before it admits the second, which therefore can. */
#include "launch.h"
#include "linear/launch.h"

#include <opdock/sdk/experts.h>

/* A contiguous [tokens, slots, width] in the scratch. */
struct temporary {
    opdock_arg arg;
    int64_t shape[3], strides[3];
};

struct plan {
    struct temporary inner, results;
    struct skinny_plan gate, down;
    int64_t scratch_bytes;
};

static void add_temporary(const opdock_job *job, struct plan *plan, struct temporary *made,
                          int64_t width) {
    const opdock_moe_call call = opdock_moe_of(job);
    *made = (struct temporary){
        {.first = (char *)((uintptr_t)job->scratch + (uint64_t)plan->scratch_bytes),
         .shape = made->shape,
         .strides = made->strides,
         .count = call.ids->count * width,
         .ndim = 3,
         .type = call.x->type,
         .dense = true},
        {call.tokens, call.slots, width},
        {call.slots * width, width, 1}};
    plan->scratch_bytes += round_up(made->arg.count * opdock_type_size(call.x->type), 256);
}

static const char *make_plan(const opdock_job *job, struct plan *plan) {
    enum { MAX_PAIRS = 1 << 16, MAX_WIDTH = 1 << 24 };
    const opdock_moe_call call = opdock_moe_of(job);
    const opdock_linear_call gate = {.x = call.x,
                                     .weight = call.gate_up,
                                     .up = call.up,
                                     .out = &plan->inner.arg,
                                     .ids = call.ids,
                                     .experts = call.experts,
                                     .slots = call.slots,
                                     .tokens = call.tokens,
                                     .depth = call.hidden,
                                     .rows = opdock_weight_of(call.gate_up).rows,
                                     .width = call.inner,
                                     .activation = call.activation,
                                     .precision = call.precision,
                                     .gated = !call.up};
    const opdock_linear_call down = {.x = &plan->inner.arg,
                                     .weight = call.down,
                                     .out = &plan->results.arg,
                                     .ids = call.ids,
                                     .experts = call.experts,
                                     .slots = call.slots,
                                     .x_has_slots = true,
                                     .tokens = call.tokens,
                                     .depth = call.inner,
                                     .rows = call.hidden,
                                     .width = call.hidden,
                                     .precision = call.precision,
                                     .constant = true};
    plan->scratch_bytes = 0;
    if (!call.ids->count || !call.inner || !call.hidden)
        return "it needs tokens, ids and weights that are not empty";
    if (call.ids->count > MAX_PAIRS || most_of(call.inner, call.hidden) > MAX_WIDTH ||
        !pairs_go_alone(&gate))
        return "it takes only so few tokens that they seldom share an expert";
    add_temporary(job, plan, &plan->inner, call.inner);
    add_temporary(job, plan, &plan->results, call.hidden);
    const char *refusal = plan_skinny(job, gate, &plan->gate);
    refusal = refusal ? refusal : plan_skinny(job, down, &plan->down);
    plan->gate.args.groups = plan->down.args.groups = plan->gate.grouping.groups;
    plan->down.args.has_final_ids = true;
    return refusal;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct plan plan;
    const char *refusal = make_plan(job, &plan);
    *scratch_bytes = (size_t)plan.scratch_bytes;
    return refusal;
}

static opdock_status run(const opdock_job *job) {
    struct plan plan;
    const char *refusal = make_plan(job, &plan);
    if (refusal)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", refusal);
    opdock_status status = start_skinny(job, &plan.gate);
    if (status == OPDOCK_OK)
        status = start_skinny(job, &plan.down);
    return status == OPDOCK_OK ? start_combining(job, plan.results.arg.first) : status;
}

const opdock_impl skinny_moe_impl = {.size = sizeof skinny_moe_impl,
                                     .name = "skinny",
                                     .op = "moe",
                                     .kind = "cuda",
                                     .available = kernels_available,
                                     .fixed_priority = SKINNY_PRIORITY,
                                     .accepts = accepts,
                                     .run = run,
                                     .format = &fragments_format};
