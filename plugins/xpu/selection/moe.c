/* Plans and launches the moe_route kernel: see moe.cl. */
#include "launch.h"

#include "carry_cl.h"
#include "selection_kernel_args_h.h"
#include "selection_moe_cl.h"

#include <stdio.h>

enum { MAX_GROUP_SIZE = 128, PIECE_KEYS = 1 << 24 };

static const char *const settings[] = {"IN_SCRATCH", NULL};
static const char *const sources[] = {carry_cl, selection_kernel_args_h, selection_moe_cl, NULL};
static const struct kernel_def def = {"moe", settings, sources, NULL};

struct teams {
    int32_t group, lanes_log2;
    int64_t token_bytes;  /* for one token's keys */
    int64_t piece_tokens; /* tokens in one launch: a whole number of work-groups */
    bool in_scratch;
};

/* A team of work-items takes a token. A reduction across the team costs each lane a step per lane,
 * and a search costs it a step per key that it owns, so a team has about sqrt(experts) lanes. */
static struct teams teams_for(const opdock_job *job, const opdock_routing *plan) {
    const int32_t group =
        (int32_t)least_of(group_size_from_flag(job, FLAG_SORT_GROUP), MAX_GROUP_SIZE);
    const int64_t keys = ((int64_t)plan->experts + plan->groups) | 1;
    const int64_t free_bytes =
        opdock_opencl_of(job)->local_bytes - (2 * group + 2) * (int64_t)sizeof(uint64_t);
    struct teams teams = {.group = group,
                          .lanes_log2 = (int32_t)least_of(opdock_ceil_log2(plan->experts) / 2,
                                                          opdock_ceil_log2(group)),
                          .token_bytes = keys * (int64_t)sizeof(uint32_t)};
    while (group >> teams.lanes_log2 > 1 &&
           (group >> teams.lanes_log2) * teams.token_bytes > free_bytes)
        teams.lanes_log2++;
    const int64_t group_tokens = group >> teams.lanes_log2;
    teams.in_scratch = group_tokens * teams.token_bytes > free_bytes;
    teams.piece_tokens =
        divide_up(least_of(plan->tokens, divide_up(PIECE_KEYS, keys)), group_tokens) * group_tokens;
    return teams;
}

static size_t scratch_for(const opdock_job *job) {
    const opdock_routing plan = opdock_plan_routing(job);
    const struct teams teams = teams_for(job, &plan);
    return teams.in_scratch ? (size_t)(teams.piece_tokens * teams.token_bytes) : 0;
}

const char *moe_accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_routing plan = opdock_plan_routing(job);
    *scratch_bytes = scratch_for(job);
    const bool doubles =
        plan.logits->type == OPDOCK_F64 || (plan.bias && plan.bias->type == OPDOCK_F64);
    return doubles && !has_feature(job, OPDOCK_OPENCL_F64) ? NO_F64 : NULL;
}

static int64_t byte_stride(const opdock_arg *arg, int32_t from_end) {
    const int32_t axis = arg->ndim - from_end;
    return axis < 0 || arg->shape[axis] < 2 ? 0 : arg->strides[axis] * opdock_type_size(arg->type);
}

static opdock_status run(const opdock_job *job, bool shrunk, const void *user) {
    (void)shrunk;
    (void)user;
    const opdock_routing plan = opdock_plan_routing(job);
    const struct teams teams = teams_for(job, &plan);
    const opdock_arg *tensors[] = {plan.logits, plan.bias, plan.weights, plan.ids};
    struct moe_args args = {.types = {plan.logits->type, plan.bias ? plan.bias->type : OPDOCK_F32},
                            .experts = (uint32_t)plan.experts,
                            .k = (uint32_t)plan.k,
                            .groups = (uint32_t)plan.groups,
                            .top_groups = (uint32_t)plan.top_groups,
                            .has_bias = plan.bias != NULL,
                            .sigmoid = plan.sigmoid,
                            .renormalize = plan.renormalize,
                            .lanes_log2 = (uint32_t)teams.lanes_log2,
                            .scale = plan.scale};
    const int64_t group_tokens = teams.group >> teams.lanes_log2;
    struct launch launch = {.variant = {&def, teams.group, {teams.in_scratch}},
                            .buffer_count = MOE_OPERANDS + 1,
                            .written = ~(1U << LOGITS | 1U << BIAS),
                            .buffers = {[MOE_OPERANDS] = job->scratch},
                            .args = &args,
                            .args_bytes = sizeof args,
                            .local_bytes = teams.in_scratch
                                               ? sizeof(uint32_t)
                                               : (size_t)(group_tokens * teams.token_bytes)};
    for (int i = 0; i < MOE_OPERANDS; i++) {
        launch.buffers[i] = buffer_of(tensors[i]);
        args.token_step[i] = tensors[i] ? byte_stride(tensors[i], 2) : 0;
        args.step[i] = tensors[i] ? byte_stride(tensors[i], 1) : 0;
    }
    opdock_status status = OPDOCK_OK;
    for (int64_t done = 0; done < plan.tokens && status == OPDOCK_OK; done += args.tokens) {
        args.tokens = (uint32_t)least_of(teams.piece_tokens, plan.tokens - done);
        for (int i = 0; i < MOE_OPERANDS; i++)
            args.offset[i] = offset_of(tensors[i]) + done * args.token_step[i];
        launch.groups = divide_up(args.tokens, group_tokens);
        status = launch_kernel(job, job->state, &launch);
    }
    return status;
}

opdock_status moe_run(const opdock_job *job) {
    return run_within_limits(job, scratch_for, run, NULL);
}

void moe_describe(const opdock_job *job, char *text, size_t capacity) {
    const opdock_routing plan = opdock_plan_routing(job);
    const struct teams teams = teams_for(job, &plan);
    snprintf(text, capacity, "%d work-items to a token, with its keys in %s", 1 << teams.lanes_log2,
             teams.in_scratch ? "scratch" : "local memory");
}
