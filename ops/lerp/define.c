/* lerp. */
#include "common/builtin.h"
#include "lerp_cases.h"
#include "reference.h"

#include <opdock/positions.h>
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>

enum { INPUTS = 3 };

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *args = job->args;
    for (int i = 0; i < INPUTS; i++)
        if (!opdock_is_float(args[i].type) && opdock_is_tensor(&args[i]))
            return job->host->fail(OPDOCK_ERROR_TYPE, "%s must be f16, bf16, f32 or f64, not %s",
                                   lerp_params[i]->name, opdock_type_name(args[i].type));
    outputs->type = opdock_promote_floats(args[OPDOCK_LERP_START].type, args[OPDOCK_LERP_END].type);
    return opdock_broadcast(job, INPUTS, outputs);
}

static uint32_t classify(const opdock_job *job) {
    return opdock_pointwise_class(job, INPUTS);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    opdock_pointwise_typical(class_index, dtype, INPUTS, text, capacity);
}

const opdock_op_def op_lerp = {SIGNATURE(lerp),
                               .class_count = OPDOCK_POINTWISE_CLASSES,
                               .infer = infer,
                               .classify = classify,
                               .typical = typical,
                               .cases = lerp_cases,
                               .reference = lerp_reference,
                               .fill = opdock_fill_numbers,
                               .verify = lerp_verify};
