/* moe as two routed calls of linear with ids, and a kernel that sums their results. */
#include "kernel_args.h"
#include "weights/format.h"

#include "experts_combine_cl.h"
#include "experts_kernel_args_h.h"

#include <opdock/sdk/experts.h>

static const char *const settings[] = {"WIDE", NULL};
static const char *const sources[] = {experts_kernel_args_h, experts_combine_cl, NULL};
static const struct kernel_def def = {"combine", settings, sources, add_run_sources};

/* Leaves each token's results in a temporary [tokens, slots, hidden]. */
static opdock_status call_linears(const opdock_job *job, opdock_tensor *results) {
    enum { ARGS = OPDOCK_LINEAR_OUT + 1 };
    const opdock_moe_call call = opdock_moe_of(job);
    const int64_t inner_shape[] = {call.tokens, call.slots, call.inner};
    const int64_t shape[] = {call.tokens, call.slots, call.hidden};
    opdock_tensor inner;
    opdock_status status = job->host->temporary(job, call.x->type, 3, inner_shape, &inner);
    if (status == OPDOCK_OK)
        status = job->host->temporary(job, call.x->type, 3, shape, results);
    if (status != OPDOCK_OK)
        return status;
    const opdock_value precision = job->args[OPDOCK_MOE_PRECISION].value;
    const opdock_value gate[ARGS] = {[OPDOCK_LINEAR_X] = call.x->value,
                                     [OPDOCK_LINEAR_WEIGHT] = call.gate_up->value,
                                     [OPDOCK_LINEAR_ACTIVATION] =
                                         job->args[OPDOCK_MOE_ACTIVATION].value,
                                     [OPDOCK_LINEAR_GATED] = opdock_bool_value(!call.up),
                                     [OPDOCK_LINEAR_UP] = job->args[OPDOCK_MOE_UP].value,
                                     [OPDOCK_LINEAR_IDS] = call.ids->value,
                                     [OPDOCK_LINEAR_PRECISION] = precision,
                                     [OPDOCK_LINEAR_OUT] = opdock_tensor_value(&inner)};
    const opdock_value down[ARGS] = {[OPDOCK_LINEAR_X] = opdock_tensor_value(&inner),
                                     [OPDOCK_LINEAR_WEIGHT] = call.down->value,
                                     [OPDOCK_LINEAR_IDS] = call.ids->value,
                                     [OPDOCK_LINEAR_PRECISION] = precision,
                                     [OPDOCK_LINEAR_OUT] = opdock_tensor_value(results)};
    status = job->host->call(job, 0, gate, ARGS);
    return status == OPDOCK_OK ? job->host->call(job, 0, down, ARGS) : status;
}

static struct by_token by_token_of(const opdock_arg *tensor) {
    return (struct by_token){view_of(tensor), stride_from_end(tensor, 2)};
}

static opdock_status combine(const opdock_job *job, bool shrunk, const void *user) {
    const opdock_tensor *results = user;
    const opdock_moe_call call = opdock_moe_of(job);
    const int64_t size = opdock_type_size(call.x->type);
    const int32_t group = group_size_from_flag(job, FLAG_ROW_GROUP);
    const bool aligned = call.hidden % RUN == 0 && results->byte_offset % VECTOR_BYTES == 0;
    struct combine_args args = {
        .out = by_token_of(call.out),
        .results = {{(int64_t)results->byte_offset, size, call.x->type, aligned},
                    call.slots * call.hidden * size},
        .weights = by_token_of(call.weights),
        .ids = by_token_of(call.ids),
        .result_slot = call.hidden * size,
        .tokens = call.tokens,
        .slots = call.slots,
        .experts = call.experts,
        .hidden = call.hidden};
    const struct launch launch = {.variant = {&def, group, {call.x->type == OPDOCK_F64}},
                                  .groups =
                                      divide_up(call.tokens * divide_up(call.hidden, RUN), group),
                                  .buffer_count = 4,
                                  .written = 1,
                                  .buffers = {buffer_of(call.out), results->data,
                                              buffer_of(call.weights), buffer_of(call.ids)},
                                  .args = &args,
                                  .args_bytes = sizeof args};
    (void)shrunk;
    return launch_in_batches(job, launch, &args.first);
}

static opdock_status run(const opdock_job *job) {
    opdock_tensor results;
    const opdock_status status = call_linears(job, &results);
    return status == OPDOCK_OK ? run_within_limits(job, NULL, combine, &results) : status;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    opdock_tensor results;
    const char *refusal = types_refusal(job);
    *scratch_bytes = 0;
    if (refusal)
        return refusal;
    return call_linears(job, &results) == OPDOCK_OK ? NULL : "nothing takes its linears";
}

static const char *const calls[] = {"linear", NULL};
static const opdock_impl impl = {.size = sizeof impl,
                                 .name = "experts",
                                 .op = "moe",
                                 .kind = "xpu",
                                 .accepts = accepts,
                                 .run = run,
                                 .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,
                                 .format = &planes_format,
                                 .calls = calls};

const opdock_impl *const experts_impls[] = {&impl, NULL};
