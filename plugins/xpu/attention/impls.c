/* Plans and launches attention: see tiled.cl. A call with too few rows to fill the device also
 * splits its keys into parts, whose results join.cl combines. */
#include "kernel_args.h"
#include "plugin.h"

#include "attention_elements_cl.h"
#include "attention_join_cl.h"
#include "attention_kernel_args_h.h"
#include "attention_recompute_cl.h"
#include "attention_tiled_cl.h"
#include "carry_cl.h"

#include <opdock/sdk/attention.h>
#include <opdock/sdk/number.h>

#include <inttypes.h>
#include <stdio.h>

enum { SET_TYPE, SET_SIDE, SET_ROWS_PER_ITEM, SET_FEATURES_PER_ITEM };

static const char *const tiled_settings[] = {"TYPE", "SIDE", "ROWS_PER_ITEM", "FEATURES_PER_ITEM",
                                             NULL};
static const char *const join_settings[] = {"TYPE", NULL};
static const char *const tiled_sources[] = {carry_cl,
                                            attention_kernel_args_h,
                                            attention_elements_cl,
                                            attention_recompute_cl,
                                            attention_tiled_cl,
                                            NULL};
static const char *const join_sources[] = {carry_cl,
                                           attention_kernel_args_h,
                                           attention_elements_cl,
                                           attention_recompute_cl,
                                           attention_join_cl,
                                           NULL};
static const struct kernel_def tiled = {"tiled", tiled_settings, tiled_sources, NULL};
static const struct kernel_def join = {"join", join_settings, join_sources, NULL};

struct attention {
    opdock_attention_plan plan;
    struct variant variant;
    struct attention_args args;
    int64_t groups, scratch_bytes;
};

static opdock_type compute_type(opdock_type type) {
    return type == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32;
}

/* Chooses the largest square work-group that fits the device's limits. */
static struct variant variant_for(const opdock_job *job, const opdock_attention_plan *plan) {
    enum { MAX_SIDE = 16, MANY_ROWS = 4, FEW_FEATURES = 4, MANY_FEATURES = 8 };
    const opdock_opencl *device = opdock_opencl_of(job);
    for (int32_t side = MAX_SIDE;; side /= 2) {
        const int32_t rows = plan->group * plan->queries > (int64_t)2 * side ? MANY_ROWS : 1;
        const int32_t features =
            plan->value_depth > (int64_t)FEW_FEATURES * side ? MANY_FEATURES : FEW_FEATURES;
        const int32_t numbers =
            side * (side * features + PAD + (KEYS_PER_ITEM + 2) * (side * rows + PAD));
        if (side == 1 ||
            (side * side <= device->group_size &&
             numbers * opdock_type_size(compute_type(plan->type)) <= device->local_bytes))
            return (struct variant){
                &tiled, side * side, {(int32_t)plan->type, side, rows, features}};
    }
}

static struct heads heads_of(opdock_heads tensor) {
    return (struct heads){offset_of(tensor.arg), tensor.batch, tensor.head, tensor.row,
                          tensor.column};
}

static struct attention_args args_of(const opdock_attention_plan *plan,
                                     const opdock_attention_cut *cut) {
    return (struct attention_args){
        .tensors = {heads_of(plan->q), heads_of(plan->k), heads_of(plan->v), heads_of(plan->mask),
                    heads_of(plan->kv_len), heads_of(plan->out)},
        .heads = plan->batches * plan->key_heads,
        .key_heads = plan->key_heads,
        .group = plan->group,
        .queries = plan->queries,
        .keys = plan->keys,
        .head_dim = plan->depth,
        .value_head_dim = plan->value_depth,
        .blocks = cut->blocks,
        .slices = cut->slices,
        .parts = cut->parts,
        .part_keys = cut->part_keys,
        .scale = opdock_round_number(opdock_float_value(plan->scale), compute_type(plan->type)),
        .has_mask = plan->mask.arg != NULL,
        .mask_type = plan->mask.arg ? plan->mask.arg->type : OPDOCK_BOOL,
        .has_lengths = plan->kv_len.arg != NULL,
        .causal = plan->causal,
        .bottom_right = plan->bottom_right,
        .long_lengths = plan->long_lengths};
}

static struct attention attention_of(const opdock_job *job) {
    enum { GROUPS_PER_COMPUTE_UNIT = 4 }; /* to fill the device */
    struct attention call = {.plan = opdock_plan_attention(job)};
    const opdock_attention_plan *plan = &call.plan;
    call.variant = variant_for(job, plan);
    if (!plan->out.arg->count)
        return call;
    const int32_t *set = call.variant.settings;
    const int64_t side = set[SET_SIDE];
    const opdock_attention_cut cut = opdock_cut_attention(
        plan, side * set[SET_ROWS_PER_ITEM], side * set[SET_FEATURES_PER_ITEM],
        side * KEYS_PER_ITEM,
        (int64_t)opdock_opencl_of(job)->compute_units * GROUPS_PER_COMPUTE_UNIT);
    call.args = args_of(plan, &cut);
    call.groups = cut.groups;
    call.scratch_bytes = cut.partial_numbers * opdock_type_size(compute_type(plan->type));
    return call;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const struct attention call = attention_of(job);
    const opdock_type type = call.plan.type;
    *scratch_bytes = (size_t)call.scratch_bytes;
    if ((type == OPDOCK_F64 || call.args.mask_type == OPDOCK_F64) &&
        !has_feature(job, OPDOCK_OPENCL_F64))
        return NO_F64;
    const bool reaches_subnormals = type == OPDOCK_F32 || type == OPDOCK_BF16;
    return reaches_subnormals && !has_feature(job, OPDOCK_OPENCL_F32_SUBNORMALS) ? NO_SUBNORMALS
                                                                                 : NULL;
}

static opdock_status launch_groups(const opdock_job *job, struct attention *call,
                                   struct variant variant, int64_t groups) {
    const opdock_attention_plan *plan = &call->plan;
    const struct launch launch = {.variant = variant,
                                  .groups = groups,
                                  .buffer_count = ATTENTION_OPERANDS + 1,
                                  .written = 1U << OUT | 1U << ATTENTION_OPERANDS,
                                  .buffers = {buffer_of(plan->q.arg), buffer_of(plan->k.arg),
                                              buffer_of(plan->v.arg), buffer_of(plan->mask.arg),
                                              buffer_of(plan->kv_len.arg), buffer_of(plan->out.arg),
                                              job->scratch},
                                  .args = &call->args,
                                  .args_bytes = sizeof call->args};
    return launch_in_batches(job, launch, &call->args.first);
}

static opdock_status run_kernels(const opdock_job *job, bool shrunk, const void *user) {
    struct attention call = attention_of(job);
    const struct variant join_variant = {&join, call.variant.group_size, {(int32_t)call.plan.type}};
    opdock_status status = OPDOCK_OK;
    (void)shrunk;
    (void)user;
    if (call.args.parts > 1) /* check the join's limits before anything runs */
        status = launch_kernel(job, job->state, &(struct launch){.variant = join_variant});
    if (status == OPDOCK_OK)
        status = launch_groups(job, &call, call.variant, call.groups);
    if (status != OPDOCK_OK || call.args.parts == 1)
        return status;
    return launch_groups(job, &call, join_variant,
                         divide_up(call.plan.out.arg->count, join_variant.group_size));
}

static size_t scratch_for(const opdock_job *job) {
    return (size_t)attention_of(job).scratch_bytes;
}

static opdock_status run(const opdock_job *job) {
    return run_within_limits(job, scratch_for, run_kernels, NULL);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    const struct attention call = attention_of(job);
    const int32_t *set = call.variant.settings;
    snprintf(text, capacity, "tiles of %d rows by %d keys; parts of the keys: %" PRId64,
             set[SET_SIDE] * set[SET_ROWS_PER_ITEM], set[SET_SIDE] * KEYS_PER_ITEM,
             call.args.parts);
}

static const opdock_impl impl = {.size = sizeof impl,
                                 .revision = 1,
                                 .name = "tiled",
                                 .op = "attention",
                                 .kind = "xpu",
                                 .accepts = accepts,
                                 .run = run,
                                 .describe = describe};

const opdock_impl *const attention_impls[] = {&impl, NULL};
