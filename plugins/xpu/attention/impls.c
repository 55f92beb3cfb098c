/* attention: see tiled.cl. A call with too few rows to fill the device has its keys cut into parts
 * too, which join.cl adds up. */
#include "plugin.h"
#include "work.h"

#include "attention_elements_cl.h"
#include "attention_join_cl.h"
#include "attention_recompute_cl.h"
#include "attention_tiled_cl.h"
#include "attention_work_h.h"
#include "carry_cl.h"

#include <opdock/sdk/attention.h>
#include <opdock/sdk/number.h>

#include <inttypes.h>
#include <stdio.h>

enum { SET_TYPE, SET_SIDE, SET_ROWS_EACH, SET_FEATURES_EACH };

static const char *const tiled_settings[] = {"TYPE", "SIDE", "ROWS_EACH", "FEATURES_EACH", NULL};
static const char *const join_settings[] = {"TYPE", NULL};
static const char *const tiled_texts[] = {
    carry_cl, attention_work_h, attention_elements_cl, attention_recompute_cl, attention_tiled_cl,
    NULL};
static const char *const join_texts[] = {
    carry_cl, attention_work_h, attention_elements_cl, attention_recompute_cl, attention_join_cl,
    NULL};
static const struct recipe tiled = {"tiled", tiled_settings, tiled_texts, NULL};
static const struct recipe join = {"join", join_settings, join_texts, NULL};

struct attention {
    opdock_attention_plan plan;
    struct variant variant;
    struct attention_work all;
    int64_t groups, scratch_bytes;
};

static opdock_type real_for(opdock_type type) {
    return type == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32;
}

/* The largest square of work-items that the device has room for. */
static struct variant variant_for(const opdock_job *job, const opdock_attention_plan *plan) {
    enum { LONGEST_SIDE = 16, MANY_ROWS = 4, FEW_FEATURES = 4, MANY_FEATURES = 8 };
    const opdock_opencl *device = opdock_opencl_of(job);
    for (int32_t side = LONGEST_SIDE;; side /= 2) {
        const int32_t rows = plan->group * plan->queries > (int64_t)2 * side ? MANY_ROWS : 1;
        const int32_t features =
            plan->value_depth > (int64_t)FEW_FEATURES * side ? MANY_FEATURES : FEW_FEATURES;
        const int32_t numbers =
            side * (side * features + PAD + (KEYS_EACH + 2) * (side * rows + PAD));
        if (side == 1 || (side * side <= device->group_size &&
                          numbers * opdock_type_size(real_for(plan->type)) <= device->local_bytes))
            return (struct variant){
                &tiled, side * side, {(int32_t)plan->type, side, rows, features}};
    }
}

static struct heads heads_of(opdock_heads tensor) {
    return (struct heads){offset_of(tensor.arg), tensor.batch, tensor.head, tensor.row,
                          tensor.column};
}

static struct attention_work work_of(const opdock_attention_plan *plan,
                                     const opdock_attention_cut *cut) {
    return (struct attention_work){
        .tensors = {heads_of(plan->q), heads_of(plan->k), heads_of(plan->v), heads_of(plan->mask),
                    heads_of(plan->kv_len), heads_of(plan->out)},
        .heads = plan->batches * plan->key_heads,
        .key_heads = plan->key_heads,
        .group = plan->group,
        .queries = plan->queries,
        .keys = plan->keys,
        .depth = plan->depth,
        .value_depth = plan->value_depth,
        .blocks = cut->blocks,
        .slices = cut->slices,
        .parts = cut->parts,
        .part_keys = cut->part_keys,
        .scale = opdock_round_number(opdock_float_value(plan->scale), real_for(plan->type)),
        .has_mask = plan->mask.arg != NULL,
        .mask_type = plan->mask.arg ? plan->mask.arg->type : OPDOCK_BOOL,
        .has_lengths = plan->kv_len.arg != NULL,
        .causal = plan->causal,
        .bottom_right = plan->bottom_right,
        .long_lengths = plan->long_lengths};
}

static struct attention attention_of(const opdock_job *job) {
    enum { GROUPS_TO_UNIT = 4 }; /* to fill the device */
    struct attention call = {.plan = opdock_plan_attention(job)};
    const opdock_attention_plan *plan = &call.plan;
    call.variant = variant_for(job, plan);
    if (!plan->out.arg->count)
        return call;
    const int32_t *set = call.variant.settings;
    const int64_t side = set[SET_SIDE];
    const opdock_attention_cut cut = opdock_cut_attention(
        plan, side * set[SET_ROWS_EACH], side * set[SET_FEATURES_EACH], side * KEYS_EACH,
        (int64_t)opdock_opencl_of(job)->compute_units * GROUPS_TO_UNIT);
    call.all = work_of(plan, &cut);
    call.groups = cut.groups;
    call.scratch_bytes = cut.partial_numbers * opdock_type_size(real_for(plan->type));
    return call;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const struct attention call = attention_of(job);
    const opdock_type type = call.plan.type;
    *scratch_bytes = (size_t)call.scratch_bytes;
    if ((type == OPDOCK_F64 || call.all.mask_type == OPDOCK_F64) &&
        !has_feature(job, OPDOCK_OPENCL_F64))
        return NO_F64;
    const bool reaches_subnormals = type == OPDOCK_F32 || type == OPDOCK_BF16;
    return reaches_subnormals && !has_feature(job, OPDOCK_OPENCL_F32_SUBNORMALS) ? NO_SUBNORMALS
                                                                                 : NULL;
}

static opdock_status launch_groups(const opdock_job *job, struct attention *call,
                                   struct variant variant, int64_t groups) {
    enum { MOST_GROUPS = 1 << 22 };
    const opdock_attention_plan *plan = &call->plan;
    struct launch launch = {.variant = variant,
                            .buffer_count = ATTENTION_OPERANDS + 1,
                            .written = 1U << OUT | 1U << ATTENTION_OPERANDS,
                            .buffers = {buffer_of(plan->q.arg), buffer_of(plan->k.arg),
                                        buffer_of(plan->v.arg), buffer_of(plan->mask.arg),
                                        buffer_of(plan->kv_len.arg), buffer_of(plan->out.arg),
                                        job->scratch},
                            .work = &call->all,
                            .work_bytes = sizeof call->all};
    opdock_status status = OPDOCK_OK;
    for (call->all.first = 0; call->all.first < groups && status == OPDOCK_OK;
         call->all.first += launch.groups) {
        launch.groups = least(MOST_GROUPS, groups - call->all.first);
        status = launch_kernel(job, job->state, &launch);
    }
    return status;
}

static opdock_status run_kernels(const opdock_job *job, bool shrunk, const void *user) {
    struct attention call = attention_of(job);
    const struct variant joining = {&join, call.variant.group_size, {(int32_t)call.plan.type}};
    opdock_status status = OPDOCK_OK;
    (void)shrunk;
    (void)user;
    if (call.all.parts > 1) /* or the tiles might run in vain */
        status = launch_kernel(job, job->state, &(struct launch){.variant = joining});
    if (status == OPDOCK_OK)
        status = launch_groups(job, &call, call.variant, call.groups);
    if (status != OPDOCK_OK || call.all.parts == 1)
        return status;
    return launch_groups(job, &call, joining,
                         divide_up(call.plan.out.arg->count, joining.group_size));
}

static size_t scratch_for(const opdock_job *job) {
    return (size_t)attention_of(job).scratch_bytes;
}

static opdock_status run(const opdock_job *job) {
    return run_fitted(job, scratch_for, run_kernels, NULL);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    const struct attention call = attention_of(job);
    const int32_t *set = call.variant.settings;
    snprintf(text, capacity, "tiles of %d rows by %d keys; parts of the keys: %" PRId64,
             set[SET_SIDE] * set[SET_ROWS_EACH], set[SET_SIDE] * KEYS_EACH, call.all.parts);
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
