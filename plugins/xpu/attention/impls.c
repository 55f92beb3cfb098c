/* Plans and launches attention: see tiled.cl. A call with too few rows to fill the device also
 * splits its keys into parts, whose results join.cl combines. */
#include "kernel_args.h"
#include "plugin.h"

#include "attention_block_cl.h"
#include "attention_elements_cl.h"
#include "attention_join_cl.h"
#include "attention_kernel_args_h.h"
#include "attention_keys_cl.h"
#include "attention_numbers_cl.h"
#include "attention_recompute_cl.h"
#include "attention_tiled_cl.h"
#include "carry_cl.h"
#include "fp8_cl.h"

#include <opdock/sdk/attention.h>
#include <opdock/sdk/number.h>

#include <inttypes.h>
#include <stdio.h>

enum { SET_TYPE, SET_CACHE, SET_SERVING, SET_SIDE, SET_ROWS_PER_ITEM, SET_FEATURES_PER_ITEM };

#define SHARED_SOURCES                                                                             \
    carry_cl, attention_kernel_args_h, attention_numbers_cl, fp8_cl, attention_elements_cl,        \
        attention_keys_cl, attention_recompute_cl

static const char *const tiled_settings[] = {
    "TYPE", "CACHE", "SERVING", "SIDE", "ROWS_PER_ITEM", "FEATURES_PER_ITEM", NULL};
static const char *const join_settings[] = {"TYPE", "CACHE", "SERVING", NULL};
static const char *const tiled_sources[] = {SHARED_SOURCES, attention_block_cl, attention_tiled_cl,
                                            NULL};
static const char *const join_sources[] = {SHARED_SOURCES, attention_join_cl, NULL};
static const struct kernel_def tiled = {"tiled", tiled_settings, tiled_sources, NULL};
static const struct kernel_def join = {"join", join_settings, join_sources, NULL};

struct attention {
    opdock_attention_plan plan;
    struct variant variant;
    struct attention_args args;
    int64_t rows, groups, scratch_bytes;
};

static opdock_type compute_type(opdock_type type) {
    return type == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32;
}

static bool is_serving(const opdock_attention_plan *plan) {
    return plan->k_type != plan->type || plan->v_type != plan->type || plan->v_scale != 1 ||
           plan->softcap != 0 || plan->window || plan->sinks.arg || plan->lse.arg || plan->paged ||
           plan->ragged;
}

static int64_t rows_per_entry(const opdock_attention_plan *plan) {
    return plan->group * plan->queries / (plan->ragged ? most_of(plan->batches, 1) : 1);
}

/* A kernel takes seconds to compile, so the small calls that need SERVING all share one. */
static bool is_small(const opdock_job *job, const opdock_attention_plan *plan) {
    return (double)plan->batches * (double)plan->key_heads * (double)plan->keys *
               (double)most_of(plan->depth, rows_per_entry(plan)) <
           (double)job->flags[FLAG_ATTENTION_TYPED];
}

/* Chooses the largest square work-group that fits the device's limits. */
static struct variant variant_for(const opdock_job *job, const opdock_attention_plan *plan) {
    enum { MAX_SIDE = 16, MANY_ROWS = 4, FEW_FEATURES = 4, MANY_FEATURES = 8 };
    const opdock_opencl *device = opdock_opencl_of(job);
    const bool serving = is_serving(plan);
    const bool shared = serving && is_small(job, plan);
    const bool typed = !shared && plan->k_type == plan->v_type;
    const opdock_type real = compute_type(plan->type);
    for (int32_t side = MAX_SIDE;; side /= 2) {
        const int32_t rows = !shared && rows_per_entry(plan) > (int64_t)2 * side ? MANY_ROWS : 1;
        const int32_t features = !shared && plan->value_depth > (int64_t)FEW_FEATURES * side
                                     ? MANY_FEATURES
                                     : FEW_FEATURES;
        const int32_t numbers =
            side * (side * features + PAD + (KEYS_PER_ITEM + 2) * (side * rows + PAD));
        const int32_t task_longs = 16 + side * (4 * rows + (serving ? 2 * KEYS_PER_ITEM : 0));
        const int32_t bytes =
            numbers * opdock_type_size(real) + task_longs * (int32_t)sizeof(cl_long);
        if (side == 1 || (side * side <= device->group_size && bytes <= device->local_bytes))
            return (struct variant){&tiled,
                                    side * side,
                                    {(int32_t)(typed ? plan->type : real),
                                     typed ? (int32_t)plan->k_type : -1, serving, side, rows,
                                     features}};
    }
}

static struct heads heads_of(opdock_heads tensor) {
    return (struct heads){offset_of(tensor.arg), tensor.batch, tensor.head, tensor.row,
                          tensor.column};
}

static uint64_t real_bits(const opdock_attention_plan *plan, double number) {
    return opdock_round_number(opdock_float_value(number), compute_type(plan->type));
}

static struct attention_args args_of(const opdock_attention_plan *plan,
                                     const opdock_attention_cut *cut) {
    return (struct attention_args){
        .tensors = {heads_of(plan->q), heads_of(plan->k), heads_of(plan->v), heads_of(plan->mask),
                    heads_of(plan->kv_len), heads_of(plan->sinks), heads_of(plan->page_table),
                    heads_of(plan->q_offsets), heads_of(plan->out), heads_of(plan->lse)},
        .heads = (plan->ragged ? 1 : plan->batches) * plan->key_heads,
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
        .entries = plan->batches,
        .window = plan->window,
        .page_size = plan->page_size,
        .pool_pages = plan->pool_pages,
        .scale = real_bits(plan, plan->scale),
        .softcap = real_bits(plan, plan->softcap),
        .v_scale = real_bits(plan, plan->v_scale),
        .has_mask = plan->mask.arg != NULL,
        .mask_type = plan->mask.arg ? plan->mask.arg->type : OPDOCK_BOOL,
        .has_lengths = plan->kv_len.arg != NULL,
        .causal = plan->causal,
        .bottom_right = plan->bottom_right,
        .long_lengths = plan->long_lengths,
        .type = plan->type,
        .k_type = plan->k_type,
        .v_type = plan->v_type,
        .has_sinks = plan->sinks.arg != NULL,
        .sinks_type = plan->sinks_type,
        .has_lse = plan->lse.arg != NULL,
        .capped = plan->softcap != 0,
        .paged = plan->paged,
        .long_pages = plan->long_pages,
        .ragged = plan->ragged,
        .long_offsets = plan->long_offsets};
}

/* The kernel finds a ragged call's blocks of rows, of which each entry and the padding at either
 * end may need one more. */
static opdock_attention_cut cut_for(const opdock_job *job, opdock_attention_plan plan,
                                    const int32_t *set) {
    enum { GROUPS_PER_COMPUTE_UNIT = 4 }; /* to fill the device */
    const int64_t side = set[SET_SIDE];
    const int64_t block_rows = side * set[SET_ROWS_PER_ITEM];
    if (plan.window)
        plan.keys = least_of(plan.keys, plan.window + least_of(plan.queries, block_rows));
    if (plan.ragged) {
        plan.queries = (plan.group * plan.queries / block_rows + plan.batches + 2) * block_rows;
        plan.batches = plan.group = 1;
    }
    return opdock_cut_attention(
        &plan, block_rows, side * set[SET_FEATURES_PER_ITEM], side * KEYS_PER_ITEM,
        (int64_t)opdock_opencl_of(job)->compute_units * GROUPS_PER_COMPUTE_UNIT);
}

static struct attention attention_of(const opdock_job *job) {
    struct attention call = {.plan = opdock_plan_attention(job)};
    const opdock_attention_plan *plan = &call.plan;
    call.variant = variant_for(job, plan);
    if (!plan->out.arg->count && !(plan->lse.arg && plan->lse.arg->count))
        return call;
    const opdock_attention_cut cut = cut_for(job, *plan, call.variant.settings);
    call.args = args_of(plan, &cut);
    call.groups = cut.groups;
    call.rows = call.args.heads * plan->group * plan->queries;
    if (cut.parts > 1)
        call.scratch_bytes = call.rows * cut.parts * (SUMS + plan->value_depth) *
                             opdock_type_size(compute_type(plan->type));
    return call;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const struct attention call = attention_of(job);
    const opdock_attention_plan *plan = &call.plan;
    const uint64_t multiplied =
        OPDOCK_TYPE_BIT(plan->type) | OPDOCK_TYPE_BIT(plan->k_type) | OPDOCK_TYPE_BIT(plan->v_type);
    const uint64_t added = OPDOCK_TYPE_BIT(call.args.mask_type) | OPDOCK_TYPE_BIT(plan->sinks_type);
    *scratch_bytes = (size_t)call.scratch_bytes;
    if (((multiplied | added) & OPDOCK_TYPE_BIT(OPDOCK_F64)) &&
        !has_feature(job, OPDOCK_OPENCL_F64))
        return NO_F64;
    const bool reaches_subnormals =
        multiplied & (OPDOCK_TYPE_BIT(OPDOCK_F32) | OPDOCK_TYPE_BIT(OPDOCK_BF16));
    return reaches_subnormals && !has_feature(job, OPDOCK_OPENCL_F32_SUBNORMALS) ? NO_SUBNORMALS
                                                                                 : NULL;
}

static opdock_status launch_groups(const opdock_job *job, struct attention *call,
                                   struct variant variant, int64_t groups) {
    const opdock_attention_plan *plan = &call->plan;
    const struct launch launch = {
        .variant = variant,
        .groups = groups,
        .buffer_count = ATTENTION_OPERANDS + 1,
        .written = 1U << OUT | 1U << LSE | 1U << ATTENTION_OPERANDS,
        .buffers = {buffer_of(plan->q.arg), buffer_of(plan->k.arg), buffer_of(plan->v.arg),
                    buffer_of(plan->mask.arg), buffer_of(plan->kv_len.arg),
                    buffer_of(plan->sinks.arg), buffer_of(plan->page_table.arg),
                    buffer_of(plan->q_offsets.arg), buffer_of(plan->out.arg),
                    buffer_of(plan->lse.arg), job->scratch},
        .args = &call->args,
        .args_bytes = sizeof call->args};
    return launch_in_batches(job, launch, &call->args.first);
}

static opdock_status run_kernels(const opdock_job *job, bool shrunk, const void *user) {
    struct attention call = attention_of(job);
    const int32_t *set = call.variant.settings;
    const struct variant join_variant = {
        &join, call.variant.group_size, {set[SET_TYPE], set[SET_CACHE], set[SET_SERVING]}};
    opdock_status status = OPDOCK_OK;
    (void)shrunk;
    (void)user;
    if (call.args.parts > 1) /* check the join's limits before anything runs */
        status = launch_kernel(job, job->state, &(struct launch){.variant = join_variant});
    if (status == OPDOCK_OK)
        status = launch_groups(job, &call, call.variant, call.groups);
    if (status != OPDOCK_OK || call.args.parts == 1)
        return status;
    return launch_groups(
        job, &call, join_variant,
        divide_up(call.rows * most_of(call.plan.value_depth, 1), join_variant.group_size));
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
                                 .revision = 2,
                                 .name = "tiled",
                                 .op = "attention",
                                 .kind = "xpu",
                                 .accepts = accepts,
                                 .run = run,
                                 .describe = describe,
                                 .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES};

const opdock_impl *const attention_impls[] = {&impl, NULL};
