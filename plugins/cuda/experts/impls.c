/* cuda/experts: moe as two routed calls of linear with ids, and a kernel that sums the results. */
#include "kernel_args.h"
#include "launch.h"
#include "weights/format.h"

#include <opdock/sdk/experts.h>

static opdock_status call_linears(const opdock_job *job, const opdock_moe_call *call,
                                  const char **results) {
    const int64_t inner_shape[] = {call->tokens, call->slots, call->inner};
    const int64_t shape[] = {call->tokens, call->slots, call->hidden};
    opdock_tensor inner;
    opdock_tensor outer;
    opdock_status status = job->host->temporary(job, call->x->type, 3, inner_shape, &inner);
    if (status == OPDOCK_OK)
        status = job->host->temporary(job, call->x->type, 3, shape, &outer);
    if (status != OPDOCK_OK)
        return status;
    *results = (const char *)((uintptr_t)outer.data + outer.byte_offset);
    const opdock_value precision = job->args[OPDOCK_MOE_PRECISION].value;
    const opdock_value gate[OPDOCK_LINEAR_OUT + 1] = {
        [OPDOCK_LINEAR_X] = call->x->value,
        [OPDOCK_LINEAR_WEIGHT] = call->gate_up->value,
        [OPDOCK_LINEAR_ACTIVATION] = job->args[OPDOCK_MOE_ACTIVATION].value,
        [OPDOCK_LINEAR_GATED] = opdock_bool_value(!call->up),
        [OPDOCK_LINEAR_UP] = job->args[OPDOCK_MOE_UP].value,
        [OPDOCK_LINEAR_IDS] = call->ids->value,
        [OPDOCK_LINEAR_PRECISION] = precision,
        [OPDOCK_LINEAR_OUT] = opdock_tensor_value(&inner)};
    const opdock_value down[OPDOCK_LINEAR_OUT + 1] = {
        [OPDOCK_LINEAR_X] = opdock_tensor_value(&inner),
        [OPDOCK_LINEAR_WEIGHT] = call->down->value,
        [OPDOCK_LINEAR_IDS] = call->ids->value,
        [OPDOCK_LINEAR_PRECISION] = precision,
        [OPDOCK_LINEAR_OUT] = opdock_tensor_value(&outer)};
    status = job->host->call(job, 0, gate, OPDOCK_LINEAR_OUT + 1);
    return status == OPDOCK_OK ? job->host->call(job, 0, down, OPDOCK_LINEAR_OUT + 1) : status;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_moe_call call = opdock_moe_of(job);
    const char *results = NULL;
    *scratch_bytes = 0;
    return call_linears(job, &call, &results) == OPDOCK_OK ? NULL : "nothing takes its linears";
}

opdock_status start_combining(const opdock_job *job, const char *results) {
    const opdock_moe_call call = opdock_moe_of(job);
    const int64_t pack = COMBINE_PACK_BYTES / opdock_type_size(call.x->type);
    const bool wide = call.hidden % pack == 0 && is_aligned_vector(call.out) &&
                      byte_stride(call.out, 0) % COMBINE_PACK_BYTES == 0;
    const struct combine_args args = {.results = results,
                                      .ids = by_pair_of(call.ids),
                                      .weights = by_pair_of(call.weights),
                                      .out = call.out->first,
                                      .row_stride = byte_stride(call.out, 0),
                                      .column_stride = vector_stride(call.out),
                                      .tokens = call.tokens,
                                      .slots = call.slots,
                                      .experts = call.experts,
                                      .packs = wide ? call.hidden / pack : call.hidden};
    const struct grid grid = {divide_up(args.tokens * args.packs, COMBINE_THREADS), COMBINE_THREADS,
                              0};
    return start_kernel(job, combine_kernel(call.x->type, wide), &args, grid);
}

static opdock_status run(const opdock_job *job) {
    const opdock_moe_call call = opdock_moe_of(job);
    const char *results = NULL;
    const opdock_status status = call_linears(job, &call, &results);
    return status == OPDOCK_OK ? start_combining(job, results) : status;
}

const opdock_impl *const experts_impls[] = {
    &skinny_moe_impl,
    &(const opdock_impl){.size = sizeof(opdock_impl),
                         .name = "experts",
                         .op = "moe",
                         .kind = "cuda",
                         .available = kernels_available,
                         .fixed_priority = 50,
                         .accepts = accepts,
                         .run = run,
                         .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,
                         .format = &fragments_format,
                         .calls = OPDOCK_WORDS("linear")},
    NULL};
