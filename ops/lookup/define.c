/* take and put. Both have their table first, and their ids second. */
#include "common/builtin.h"
#include "common/checks.h"
#include "common/indices.h"
#include "lookup_cases.h"
#include "reference.h"

#include <opdock/sdk/linear.h>
#include <opdock/sdk/number.h>
#include <opdock/sdk/testing.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { TABLE, IDS };

static bool is_packed(const opdock_job *job) {
    return job->args[TABLE].value.tag == OPDOCK_TAG_PACKED;
}

static bool is_real(opdock_type type) {
    return opdock_is_float(type) || opdock_is_fp8(type);
}

/* Gives the shape of table[ids]. */
static opdock_status infer_rows(const opdock_job *job, opdock_shape *rows) {
    const opdock_arg *table = &job->args[TABLE];
    const opdock_arg *ids = &job->args[IDS];
    const int32_t row_axes = (is_packed(job) ? table->value.as.packed->ndim : table->ndim) - 1;
    const int64_t *shape = is_packed(job) ? table->value.as.packed->shape : table->shape;
    TRY(check_indices(job, ids, "ids"));
    if (row_axes < 0)
        return job->host->fail(OPDOCK_ERROR_VALUE, "table must have at least 1 axis, and is %s",
                               spelled(table).text);
    if (ids->ndim + row_axes > OPDOCK_MAX_RANK)
        return job->host->fail(OPDOCK_ERROR_VALUE, "table[ids] would have more than %d axes",
                               OPDOCK_MAX_RANK);
    shape_like(rows, ids);
    memcpy(rows->shape + ids->ndim, shape + 1, (size_t)row_axes * sizeof *shape);
    rows->ndim += row_axes;
    return OPDOCK_OK;
}

static opdock_status check_cast(const opdock_job *job, opdock_type from, opdock_type to) {
    if (from == to || (is_real(from) && is_real(to)))
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_TYPE,
                           "it casts only among floats and fp8, not %s to %s; use copy for that",
                           opdock_type_name(from), opdock_type_name(to));
}

static opdock_status infer_take(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *table = &job->args[TABLE];
    const opdock_arg *out = &job->args[OPDOCK_TAKE_OUT];
    const opdock_value named = job->args[OPDOCK_TAKE_DTYPE].value;
    TRY(infer_rows(job, outputs));
    outputs->type = named.tag == OPDOCK_TAG_ENUM ? (opdock_type)named.as.i
                    : opdock_is_tensor(out)      ? out->type
                    : is_packed(job)             ? OPDOCK_F32
                                                 : table->type;
    if (!is_packed(job))
        return check_cast(job, table->type, outputs->type);
    TRY(check_packed(job, table, "table"));
    if (table->value.as.packed->ndim != 2)
        return job->host->fail(OPDOCK_ERROR_VALUE, "a packed table must be [N,K], not a stack");
    return opdock_is_float(outputs->type)
               ? OPDOCK_OK
               : job->host->fail(OPDOCK_ERROR_TYPE,
                                 "a packed table's rows are f16, bf16, f32 or f64, not %s",
                                 opdock_type_name(outputs->type));
}

static opdock_status infer_put(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *rows = &job->args[OPDOCK_PUT_ROWS];
    const double scale = job->args[OPDOCK_PUT_SCALE].value.as.f;
    TRY(infer_rows(job, outputs));
    TRY(check_cast(job, rows->type, job->args[TABLE].type));
    if (rows->ndim != outputs->ndim ||
        memcmp(rows->shape, outputs->shape, (size_t)rows->ndim * sizeof *rows->shape) != 0)
        return job->host->fail(OPDOCK_ERROR_VALUE, "rows must be %s, like table[ids], not %s",
                               opdock_spell(rows->type, outputs->ndim, outputs->shape).text,
                               spelled(rows).text);
    if (!(fabs(scale) >= 0x1p-126 && fabs(scale) <= 0x1p126))
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "the size of scale must be from 2^-126 to 2^126, not %g", scale);
    if (scale != 1 && !is_real(rows->type))
        return job->host->fail(OPDOCK_ERROR_TYPE, "scale needs floats or fp8, not %s",
                               opdock_type_name(rows->type));
    shape_like(outputs, &job->args[TABLE]);
    return OPDOCK_OK;
}

/* A class has few ids or many. A packed table is no tensor, so such a call is routed by the dtype
 * of its ids. */
enum { MANY = 1, PACKED = 2, FEW_IDS = 64 };

static uint32_t classify(const opdock_job *job) {
    return (job->args[IDS].count > FEW_IDS ? MANY : 0U) + (is_packed(job) ? PACKED : 0U);
}

static void typical_take(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    const int ids = class_index & MANY ? 2048 : 8;
    if (class_index & PACKED)
        snprintf(text, capacity, "pack(i8[8192,2048] f16[8192,64]) %s[%d]", dtype, ids);
    else
        snprintf(text, capacity, "%s[8192,2048] i32[%d]", dtype, ids);
}

static void typical_put(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    const int ids = class_index & MANY ? 2048 : 8;
    snprintf(text, capacity, "%s[8192,1024] i32[%d] %s[%d,1024]", dtype, ids, dtype, ids);
}

/* ---- For check and bench ---- */

/* put's ids differ, so those for which the table has no row left are out of range. */
static void fill_ids(const opdock_job *job, uint32_t param, opdock_purpose purpose, uint64_t seed,
                     void *elements, int64_t count) {
    const opdock_arg *table = &job->args[TABLE];
    const int64_t rows = is_packed(job) ? table->value.as.packed->shape[0] : table->shape[0];
    const bool may_repeat = opdock_is_tensor(&job->args[OPDOCK_TAKE_OUT]);
    struct indices ids = indices_start(&job->args[param], purpose, seed, elements, count);
    const uint64_t key = opdock_random(&ids.seed);
    for (int64_t i = 0; i < ids.arg->count; i++) {
        if (!rows || (i >= rows && !may_repeat) || (ids.check && !index_up_to(&ids, 7)))
            index_store(&ids, i, index_outside(&ids, rows));
        else
            index_store(&ids, i, index_shuffled(i % rows, rows, key));
    }
}

static uint64_t bytes_of(const opdock_arg *arg) {
    return (uint64_t)(arg->count * opdock_type_size(arg->type));
}

static void take_traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    const opdock_arg *table = &job->args[TABLE];
    const opdock_arg *out = &job->args[OPDOCK_TAKE_OUT];
    *read = (uint64_t)(out->count * opdock_type_size(table->type));
    if (is_packed(job)) {
        opdock_weight taken = opdock_weight_of(table);
        taken.rows = job->args[IDS].count;
        *read = out->count ? (uint64_t)opdock_weight_bytes(&taken) : 0;
    }
    *read += bytes_of(&job->args[IDS]);
    *written = bytes_of(out);
}

static void put_traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    const opdock_arg *rows = &job->args[OPDOCK_PUT_ROWS];
    *read = bytes_of(rows) + bytes_of(&job->args[IDS]);
    *written = (uint64_t)(rows->count * opdock_type_size(job->args[TABLE].type));
}

#define LOOKUP(op, classes)                                                                        \
    const opdock_op_def op_##op = {SIGNATURE(op),                                                  \
                                   .class_count = (classes),                                       \
                                   .infer = infer_##op,                                            \
                                   .classify = classify,                                           \
                                   .typical = typical_##op,                                        \
                                   .cases = lookup_cases,                                          \
                                   .reference = op##_reference,                                    \
                                   .fill = opdock_fill_numbers,                                    \
                                   .verify = op##_verify,                                          \
                                   .traffic = op##_traffic,                                        \
                                   .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,                 \
                                   .fill_fitted = fill_ids}

LOOKUP(take, 4);
LOOKUP(put, 2);
