/* The attention implementations and their priorities. "general" takes any call.
 *
 * The tensor-core ones take a ragged call in two passes: their own kernel has the entries with many
 * queries, and the decoding kernel has the rest. */
#include "launch.h"

#include <inttypes.h>
#include <stdio.h>

typedef opdock_status pass_function(struct pass *pass);

struct launcher {
    pass_function *whole;
    pass_function *long_entries; /* NULL if it has no use for tensor cores */
    int32_t priority, decoding_priority;
};

static opdock_status general_pass(struct pass *pass) {
    return plain_pass(pass, general_kernel_for, (struct cut_options){.compensated = true});
}

static opdock_status mma_pass(struct pass *pass) {
    return plain_pass(pass, mma_kernel_for, (struct cut_options){0});
}

/* Beside `decode`, where it seldom has anything to do. */
static opdock_status unsplit_mma_pass(struct pass *pass) {
    return plain_pass(pass, mma_kernel_for, (struct cut_options){.unsplit = true});
}

static const struct launcher launcher_hopper = {hopper_pass, hopper_pass, 60, 40};
static const struct launcher launcher_mma = {mma_pass, mma_pass, 50, 30};
static const struct launcher launcher_decode = {decode_pass, unsplit_mma_pass, 20, 60};
static const struct launcher launcher_general = {general_pass, NULL, 0, 0};

/* A call with few rows ranks as decoding: it fills the GPU only if its keys are split finely. */
static int32_t priority(const opdock_job *job) {
    enum { FEW_ROWS = 1024 };
    const struct launcher *launcher = job->data;
    const opdock_attention_plan plan = opdock_plan_attention(job);
    const int64_t rows = plan.batches * plan.key_heads * plan.group * plan.queries;
    const bool decoding = plan.ragged ? plan.queries <= plan.batches
                                      : plan.queries <= DECODE_ROWS || rows <= FEW_ROWS;
    return decoding ? launcher->decoding_priority : launcher->priority;
}

static opdock_status make_pass(struct pass *pass, pass_function *function) {
    const opdock_status status = function(pass);
    if (!pass->refusal && status != OPDOCK_OK)
        pass->refusal = "an input that it must copy first cannot be copied";
    if (!pass->refusal && pass->kernel.shared_bytes > block_shared_limit(pass->job))
        pass->refusal = "its tiles do not fit in shared memory";
    return status;
}

/* Leaves the first pass in `pass`, with the refusal and the scratch of both. They run in turn, so
 * they share the scratch. */
static opdock_status make_passes(const opdock_job *job, bool launches, struct pass *pass) {
    const struct launcher *launcher = job->data;
    const opdock_attention_plan *plan = &pass->args.plan;
    *pass = (struct pass){.job = job, .launches = launches, .args = kernel_args_of(job)};
    if (!plan->out.arg->count && !(plan->lse.arg && plan->lse.arg->count))
        return OPDOCK_OK;
    pass->refusal = launcher->long_entries ? tensor_cores_refusal(&pass->args) : NULL;
    if (pass->refusal)
        return OPDOCK_OK;
    if (!plan->ragged || !launcher->long_entries)
        return make_pass(pass, launcher->whole);
    const int64_t few_queries = most_of(2L * DECODE_ROWS / most_of(plan->group, 2), 1);
    if (plan->queries <= few_queries)
        return make_pass(pass, decode_pass);
    struct pass second = *pass;
    second.args.most_queries = few_queries;
    pass->args.least_queries = few_queries + 1;
    opdock_status status = make_pass(pass, launcher->long_entries);
    if (pass->refusal)
        return status;
    status = make_pass(&second, decode_pass);
    pass->refusal = second.refusal;
    if (second.scratch_bytes > pass->scratch_bytes)
        pass->scratch_bytes = second.scratch_bytes;
    return status;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct pass pass;
    make_passes(job, false, &pass);
    *scratch_bytes = pass.scratch_bytes;
    return pass.refusal;
}

static opdock_status run(const opdock_job *job) {
    struct pass pass;
    return make_passes(job, true, &pass);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct pass pass;
    make_passes(job, false, &pass);
    if (!pass.kernel.function)
        snprintf(text, capacity, "no elements");
    else
        snprintf(text, capacity, "tiles of %d rows by %d keys; parts of the keys: %" PRId64,
                 pass.kernel.block_rows, pass.kernel.tile_keys, pass.args.cut.parts);
}

#define IMPL(impl_name, is_available, ops)                                                         \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .revision = 2, .name = #impl_name, .op = "attention",         \
        .kind = "cuda", .data = &launcher_##impl_name, .available = (is_available),                \
        .priority = priority, .accepts = accepts, .run = run, .describe = describe,                \
        .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES, .calls = (ops)                             \
    }

const opdock_impl *const attention_impls[] = {
    IMPL(hopper, hopper_available, hopper_calls), IMPL(mma, kernels_available, NULL),
    IMPL(decode, kernels_available, NULL), IMPL(general, kernels_available, NULL), NULL};
