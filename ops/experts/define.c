/* moe. */
#include "common/builtin.h"
#include "common/checks.h"
#include "common/random.h"
#include "experts.h"
#include "experts_cases.h"
#include "linear/product.h"

#include <inttypes.h>
#include <stdio.h>

static opdock_status check_stack(const opdock_job *job, const opdock_moe_call *call,
                                 const opdock_arg *stack, const char *name, int64_t parts) {
    TRY(check_weight(job, stack, name));
    if (weight_rank(stack) == 3) {
        const opdock_weight weight = opdock_weight_of(stack);
        if (weight.matrices == call->experts && weight.rows % parts == 0 &&
            weight.rows / parts == call->inner && weight.depth == call->hidden)
            return OPDOCK_OK;
    }
    return job->host->fail(
        OPDOCK_ERROR_VALUE,
        "down is %s, so %s must be [%" PRId64 ",%" PRIu64 ",%" PRId64 "], not %s",
        spell_weight(call->down).text, name, call->experts, (uint64_t)parts * (uint64_t)call->inner,
        call->hidden, spell_weight(stack).text);
}

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *x = &job->args[OPDOCK_MOE_X];
    const opdock_arg *ids = &job->args[OPDOCK_MOE_IDS];
    const opdock_arg *weights = &job->args[OPDOCK_MOE_WEIGHTS];
    const opdock_arg *down = &job->args[OPDOCK_MOE_DOWN];
    TRY(check_floats(job, x, "x", 0));
    TRY(check_floats(job, weights, "weights", 0));
    TRY(check_indices(job, ids, "ids"));
    if (x->ndim != 2 || ids->ndim != 2 || ids->shape[0] != x->shape[0])
        return job->host->fail(OPDOCK_ERROR_VALUE, "x must be [T,H] and ids [T,k], not %s and %s",
                               spelled(x).text, spelled(ids).text);
    TRY(check_shape(job, weights, "weights", weights->type, 2, ids->shape));
    TRY(check_weight(job, down, "down"));
    if (weight_rank(down) != 3 || opdock_weight_of(down).rows != x->shape[1])
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "x is %s, so down must be [E,%" PRId64 ",I], not %s",
                               spelled(x).text, x->shape[1], spell_weight(down).text);
    const opdock_moe_call call = opdock_moe_of(job);
    shape_like(outputs, x);
    TRY(check_stack(job, &call, call.gate_up, "gate_up", call.up ? 1 : 2));
    return call.up ? check_stack(job, &call, call.up, "up", 1) : OPDOCK_OK;
}

static uint32_t classify(const opdock_job *job) {
    const opdock_moe_call call = opdock_moe_of(job);
    return product_class(call.tokens, call.gate_up, call.precision);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    enum { EXPERTS = 64, HIDDEN = 2048, INNER = 768 };
    const struct typical_product product = typical_product(class_index, dtype);
    snprintf(text, capacity, "%s[%d,%d] f32[%d,8] i32[%d,8] %s %s%s", dtype, product.tokens, HIDDEN,
             product.tokens, product.tokens,
             typical_weight(&product, EXPERTS, 2 * INNER, HIDDEN).text,
             typical_weight(&product, EXPERTS, HIDDEN, INNER).text, product.precision);
}

/* ---- For check and bench ---- */

static void fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count) {
    (void)purpose;
    if (param == OPDOCK_MOE_WEIGHTS)
        fill_bell(seed + param, 0.25, 0.125, type, elements, count);
    else
        fill_bell(seed + param, 0, param == OPDOCK_MOE_X ? 1 : 0x1p-4, type, elements, count);
}

static void fill_ids(const opdock_job *job, uint32_t param, opdock_purpose purpose, uint64_t seed,
                     void *elements, int64_t count) {
    fill_expert_ids(indices_start(&job->args[param], purpose, seed, elements, count),
                    opdock_moe_of(job).experts);
}

static void traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    const opdock_moe_call call = opdock_moe_of(job);
    const int64_t uses = call.ids->count;
    *read = bytes_of(call.x) + bytes_of(call.weights) + bytes_of(call.ids) +
            weight_traffic(call.gate_up, uses) + weight_traffic(call.up, uses) +
            weight_traffic(call.down, uses);
    *written = bytes_of(call.out);
}

static uint64_t arithmetic(const opdock_job *job, opdock_type *type) {
    const opdock_moe_call call = opdock_moe_of(job);
    *type = multiplied_type(call.x->type, call.gate_up, call.precision);
    return 6 * (uint64_t)call.ids->count * (uint64_t)call.hidden * (uint64_t)call.inner;
}

const opdock_op_def op_moe = {SIGNATURE(moe),
                              .class_count = PRODUCT_CLASSES,
                              .infer = infer,
                              .classify = classify,
                              .typical = typical,
                              .cases = experts_cases,
                              .reference = experts_reference,
                              .fill = fill,
                              .verify = experts_verify,
                              .traffic = traffic,
                              .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,
                              .arithmetic = arithmetic,
                              .fill_fitted = fill_ids,
                              .steps = experts_steps,
                              .calls = experts_calls};
