/* copy: transposes, permutes and casts. */
#include "common/builtin.h"
#include "copy_cases.h"
#include "reference.h"

#include <opdock/positions.h>
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>
#include <opdock/sdk/text.h>

enum { INPUTS = 1 };

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *from = &job->args[OPDOCK_COPY_SRC];
    const opdock_arg *to = &job->args[OPDOCK_COPY_OUT];
    to = opdock_is_tensor(to) ? to : from;
    bool fits = from->ndim <= to->ndim;
    for (int32_t back = 1; fits && back <= from->ndim; back++) {
        int64_t length = from->shape[from->ndim - back];
        fits = length == 1 || length == to->shape[to->ndim - back];
    }
    if (!fits)
        return job->host->fail(OPDOCK_ERROR_VALUE, "src %s does not broadcast to out %s",
                               opdock_spell(from->type, from->ndim, from->shape).text,
                               opdock_spell(to->type, to->ndim, to->shape).text);
    const opdock_value named = job->args[OPDOCK_COPY_DTYPE].value;
    outputs->type = named.tag == OPDOCK_TAG_ENUM ? (opdock_type)named.as.i : to->type;
    outputs->ndim = to->ndim;
    for (int32_t axis = 0; axis < to->ndim; axis++)
        outputs->shape[axis] = to->shape[axis];
    return OPDOCK_OK;
}

static uint32_t classify(const opdock_job *job) {
    return opdock_pointwise_class(job, INPUTS);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    opdock_pointwise_typical(class_index, dtype, INPUTS, text, capacity);
}

const opdock_op_def op_copy = {SIGNATURE(copy),
                               .class_count = OPDOCK_POINTWISE_CLASSES,
                               .infer = infer,
                               .classify = classify,
                               .typical = typical,
                               .cases = copy_cases,
                               .reference = copy_reference,
                               .fill = opdock_fill_numbers,
                               .verify = copy_verify,
                               .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES};
