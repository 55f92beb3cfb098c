/* copy: transposes, permutes and casts. */
#include "builtin.h"
#include "copy_cases.h"
#include "reference.h"

#include <opdock/ops.h>
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>
#include <opdock/sdk/text.h>

enum { INPUTS = 1 };

static const opdock_param src = {.size = sizeof src,
                                 .name = "src",
                                 .help = "any view; it broadcasts to out",
                                 .takes = OPDOCK_TAKES_TENSOR};
static const opdock_param out = {.size = sizeof out,
                                 .role = OPDOCK_OUTPUT,
                                 .name = "out",
                                 .help = "any view, of any dtype",
                                 .takes = OPDOCK_TAKES_TENSOR,
                                 .in_place = 1U << OPDOCK_COPY_SRC};
static const char *const dtypes[OPDOCK_TYPE_COUNT + 1] = {OPDOCK_TYPE_NAMES};
static const opdock_param to_dtype = {
    .size = sizeof to_dtype,
    .role = OPDOCK_OPTION,
    .name = "dtype",
    .help = "of the result; without it, that of out or else of src",
    .takes = OPDOCK_TAKES(OPDOCK_TAG_ENUM) | OPDOCK_TAKES(OPDOCK_TAG_ABSENT),
    .choices = dtypes};
static const opdock_param *const params[] = {&src, &out, &to_dtype, NULL};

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

const opdock_op_def op_copy = {.size = sizeof op_copy,
                               .class_count = OPDOCK_POINTWISE_CLASSES,
                               .name = "copy",
                               .help =
                                   "writes one view into another: transposes, permutes and casts",
                               .params = params,
                               .infer = infer,
                               .classify = classify,
                               .typical = typical,
                               .cases = copy_cases,
                               .reference = copy_reference,
                               .fill = opdock_fill_numbers,
                               .verify = copy_verify};
