/* lerp. */
#include "builtin.h"
#include "lerp_cases.h"
#include "reference.h"

#include <opdock/ops.h>
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>

enum { INPUTS = 3 };

static const opdock_param start = {.size = sizeof start,
                                   .name = "start",
                                   .help = "the result at weight 0",
                                   .takes = OPDOCK_TAKES_TENSOR};
static const opdock_param end = {.size = sizeof end,
                                 .name = "end",
                                 .help = "the result at weight 1",
                                 .takes = OPDOCK_TAKES_TENSOR};
static const opdock_param weight = {.size = sizeof weight,
                                    .name = "weight",
                                    .help = "a tensor or a number",
                                    .takes = OPDOCK_TAKES_TENSOR | OPDOCK_TAKES_NUMBER};
static const opdock_param out = {.size = sizeof out,
                                 .role = OPDOCK_OUTPUT,
                                 .name = "out",
                                 .help = "of the promoted dtype of start and end; may be an input",
                                 .takes = OPDOCK_TAKES_TENSOR,
                                 .in_place = (1U << INPUTS) - 1};
static const opdock_param *const params[] = {&start, &end, &weight, &out, NULL};

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *args = job->args;
    for (int i = 0; i < INPUTS; i++)
        if (!opdock_is_float(args[i].type) && opdock_is_tensor(&args[i]))
            return job->host->fail(OPDOCK_ERROR_TYPE, "%s must be f16, bf16, f32 or f64, not %s",
                                   params[i]->name, opdock_type_name(args[i].type));
    outputs->type = opdock_promote_floats(args[OPDOCK_LERP_START].type, args[OPDOCK_LERP_END].type);
    return opdock_broadcast(job, INPUTS, outputs);
}

static uint32_t classify(const opdock_job *job) {
    return opdock_pointwise_class(job, INPUTS);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    opdock_pointwise_typical(class_index, dtype, INPUTS, text, capacity);
}

const opdock_op_def op_lerp = {.size = sizeof op_lerp,
                               .class_count = OPDOCK_POINTWISE_CLASSES,
                               .name = "lerp",
                               .help = "start + weight * (end - start), exact at both ends",
                               .params = params,
                               .infer = infer,
                               .classify = classify,
                               .typical = typical,
                               .cases = lerp_cases,
                               .reference = lerp_reference,
                               .fill = opdock_fill_numbers,
                               .verify = lerp_verify};
