/* topk, partition, argpartition, sort and argsort. */
#include "builtin.h"
#include "classes.h"
#include "reference.h"
#include "selection_cases.h"

#include <opdock/ops.h>
#include <opdock/sdk/text.h>

#include <inttypes.h>
#include <string.h>

#define OPTIONAL(tag) (OPDOCK_TAKES(tag) | OPDOCK_TAKES(OPDOCK_TAG_ABSENT))
#define OPTION(variable, tag, integer, words)                                                      \
    static const opdock_param variable = {.size = sizeof(opdock_param),                            \
                                          .role = OPDOCK_OPTION,                                   \
                                          .name = #variable,                                       \
                                          .help = (words),                                         \
                                          .takes = OPTIONAL(tag),                                  \
                                          .preset = {tag, 0, {integer}}}
#define OUTPUT(variable, spelled, words)                                                           \
    static const opdock_param variable = {.size = sizeof(opdock_param),                            \
                                          .role = OPDOCK_OUTPUT,                                   \
                                          .name = (spelled),                                       \
                                          .help = (words),                                         \
                                          .takes = OPDOCK_TAKES_TENSOR}

static const opdock_param x = {
    .size = sizeof x, .name = "x", .help = "of any dtype", .takes = OPDOCK_TAKES_TENSOR};
static const opdock_param k = {.size = sizeof k,
                               .role = OPDOCK_OPTION,
                               .name = "k",
                               .help = "how many to keep",
                               .takes = OPDOCK_TAKES(OPDOCK_TAG_INT)};
static const opdock_param kth = {.size = sizeof kth,
                                 .role = OPDOCK_OPTION,
                                 .name = "kth",
                                 .help = "the place to get right; from the end if negative",
                                 .takes = OPDOCK_TAKES(OPDOCK_TAG_INT)};
static const char *const index_dtypes[] = {
    [OPDOCK_INDEX_I64] = "i64", [OPDOCK_INDEX_I32] = "i32", NULL};
static const opdock_param index_dtype = {.size = sizeof index_dtype,
                                         .role = OPDOCK_OPTION,
                                         .name = "index_dtype",
                                         .help = "i64 or i32",
                                         .takes = OPTIONAL(OPDOCK_TAG_ENUM),
                                         .preset = {OPDOCK_TAG_ENUM, 0, {OPDOCK_INDEX_I64}},
                                         .choices = index_dtypes};
OPTION(axis, OPDOCK_TAG_INT, -1, "along which to select; from the end if negative");
OPTION(largest, OPDOCK_TAG_BOOL, 1, "keep the largest, or else the smallest");
OPTION(sorted, OPDOCK_TAG_BOOL, 1, "best first, or else in any order");
OPTION(descending, OPDOCK_TAG_BOOL, 0, "largest first; equals still keep their order");
OUTPUT(values, "values", "like x, with k along the axis");
OUTPUT(indices, "indices", "where along the axis each value is");
OUTPUT(out_values, "out", "of the shape and dtype of x");
OUTPUT(out_indices, "out", "indices along the axis, of the shape of x");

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

#define DEFINE(op_name, code, classes, words, ...)                                                 \
    static void typical_##op_name(uint32_t index, const char *dtype, char *text, size_t room) {    \
        selection_typical(code, index, dtype, text, room);                                         \
    }                                                                                              \
    const opdock_op_def op_##op_name = {.size = sizeof(opdock_op_def),                             \
                                        .class_count = (classes),                                  \
                                        .name = #op_name,                                          \
                                        .help = (words),                                           \
                                        .params =                                                  \
                                            (const opdock_param *const[]){__VA_ARGS__, NULL},      \
                                        .data = &(const opdock_selection_op){code},                \
                                        .infer = infer,                                            \
                                        .classify = classify,                                      \
                                        .typical = typical_##op_name,                              \
                                        .cases = selection_cases,                                  \
                                        .reference = selection_reference,                          \
                                        .fill = selection_fill,                                    \
                                        .verify = selection_verify}

DEFINE(topk, OPDOCK_TOPK, TOPK_CLASSES, "the first k of the stable sort, and their indices", &x, &k,
       &axis, &largest, &sorted, &index_dtype, &values, &indices);
DEFINE(partition, OPDOCK_PARTITION, SORT_CLASSES,
       "the kth element in its sorted place, with none greater before it and none less after", &x,
       &kth, &axis, &out_values);
DEFINE(argpartition, OPDOCK_ARGPARTITION, SORT_CLASSES, "the indices that partition x", &x, &kth,
       &axis, &index_dtype, &out_indices);
DEFINE(sort, OPDOCK_SORT, SORT_CLASSES, "a stable sort, in which NaN is the greatest", &x, &axis,
       &descending, &out_values);
DEFINE(argsort, OPDOCK_ARGSORT, SORT_CLASSES, "the indices that sort x, stably", &x, &axis,
       &descending, &index_dtype, &out_indices);
