/* topk, partition, argpartition, sort and argsort. */
#include "classes.h"
#include "common/builtin.h"
#include "reference.h"
#include "selection_cases.h"

#include <opdock/positions.h>
#include <opdock/sdk/text.h>

#include <inttypes.h>
#include <string.h>

static opdock_status check_ranges(const opdock_job *job, opdock_selection_args where,
                                  int64_t length) {
    const opdock_arg *args = job->args;
    const int64_t count = where.k ? args[where.k].value.as.i : 0;
    const int64_t place = where.kth ? args[where.kth].value.as.i : 0;
    const int64_t places = length ? length : 1; /* NumPy partitions an empty axis at 0 */
    if (count < 0 || count > length)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "k is %" PRId64 "; it must be from 0 to %" PRId64
                               ", the length of the axis",
                               count, length);
    if (place < -places || place >= places)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "kth is %" PRId64 "; it must be from %" PRId64 " to %" PRId64
                               " for an axis of length %" PRId64,
                               place, -places, places - 1, length);
    if (where.indices && args[where.index_dtype].value.as.i == OPDOCK_INDEX_I32 &&
        length - 1 > INT32_MAX)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "index_dtype i32 is too narrow for an axis of length %" PRId64,
                               length);
    return OPDOCK_OK;
}

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_selection_args where = opdock_selection_args_of(selection_op(job));
    const opdock_arg *args = job->args;
    const int32_t axes = args->ndim ? args->ndim : 1;
    int64_t along = args[where.axis].value.as.i;
    if (along < -axes || along >= axes)
        return job->host->fail(
            OPDOCK_ERROR_VALUE, "axis is %" PRId64 "; it must be from %d to %d for x of %s", along,
            -axes, axes - 1, opdock_spell(args->type, args->ndim, args->shape).text);
    along += along < 0 ? axes : 0;
    const int64_t length = args->ndim ? args->shape[along] : 1;
    const opdock_status status = check_ranges(job, where, length);
    if (status != OPDOCK_OK)
        return status;
    const int64_t kept = where.k ? args[where.k].value.as.i : length;
    const int count = (where.values != 0) + (where.indices != 0);
    for (opdock_shape *output = outputs; output < outputs + count; output++) {
        output->type = args->type;
        output->ndim = kept ? args->ndim : axes;
        memcpy(output->shape, args->shape, (size_t)args->ndim * sizeof *args->shape);
        output->shape[along] = kept;
    }
    if (where.indices)
        outputs[count - 1].type =
            args[where.index_dtype].value.as.i == OPDOCK_INDEX_I32 ? OPDOCK_I32 : OPDOCK_I64;
    return OPDOCK_OK;
}

static uint32_t classify(const opdock_job *job) {
    return selection_class(job, selection_op(job));
}

#define DEFINE(op, code, classes)                                                                  \
    static void typical_##op(uint32_t index, const char *dtype, char *text, size_t capacity) {     \
        selection_typical(code, index, dtype, text, capacity);                                     \
    }                                                                                              \
    const opdock_op_def op_##op = {SIGNATURE(op),                                                  \
                                   .class_count = (classes),                                       \
                                   .data = &(const opdock_selection_op){code},                     \
                                   .infer = infer,                                                 \
                                   .classify = classify,                                           \
                                   .typical = typical_##op,                                        \
                                   .cases = selection_cases,                                       \
                                   .reference = selection_reference,                               \
                                   .fill = selection_fill,                                         \
                                   .verify = selection_verify}

DEFINE(topk, OPDOCK_TOPK, TOPK_CLASSES);
DEFINE(partition, OPDOCK_PARTITION, SORT_CLASSES);
DEFINE(argpartition, OPDOCK_ARGPARTITION, SORT_CLASSES);
DEFINE(sort, OPDOCK_SORT, SORT_CLASSES);
DEFINE(argsort, OPDOCK_ARGSORT, SORT_CLASSES);
