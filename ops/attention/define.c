/* attention. */
#include "attention_cases.h"
#include "common/builtin.h"
#include "fill.h"
#include "reference.h"

#include <opdock/positions.h>
#include <opdock/sdk/number.h>
#include <opdock/sdk/text.h>

#include <stdio.h>

enum { BATCH, HEADS, LENGTH, FEATURES, RANK };
enum { MOST_FEATURES = 1 << 24 };

static opdock_spelling spell(const opdock_arg *arg) {
    return opdock_spell(arg->type, arg->ndim, arg->shape);
}

static const char *shape_fault(const opdock_arg *args) {
    const int64_t *of_q = args[OPDOCK_ATTENTION_Q].shape;
    const int64_t *of_k = args[OPDOCK_ATTENTION_K].shape;
    const int64_t *of_v = args[OPDOCK_ATTENTION_V].shape;
    for (int i = OPDOCK_ATTENTION_Q; i <= OPDOCK_ATTENTION_V; i++)
        if (args[i].ndim != RANK)
            return "q, k and v must each be [batch, heads, length, features]";
    if (of_k[BATCH] != of_q[BATCH] || of_v[BATCH] != of_q[BATCH])
        return "q, k and v must have the same batch";
    if (of_k[HEADS] != of_v[HEADS] || of_k[LENGTH] != of_v[LENGTH])
        return "k and v must have the same heads and length";
    if (of_k[HEADS] ? of_q[HEADS] % of_k[HEADS] : of_q[HEADS])
        return "the heads of k must divide those of q";
    if (of_k[FEATURES] != of_q[FEATURES])
        return "q and k must have the same features";
    if (of_q[FEATURES] > MOST_FEATURES || of_v[FEATURES] > MOST_FEATURES)
        return "a head may have at most 2^24 features";
    return NULL;
}

static opdock_status check_operands(const opdock_job *job) {
    const opdock_arg *args = job->args;
    const opdock_type type = args[OPDOCK_ATTENTION_Q].type;
    const bool alike = opdock_is_float(type) && args[OPDOCK_ATTENTION_K].type == type &&
                       args[OPDOCK_ATTENTION_V].type == type;
    const char *fault = alike ? shape_fault(args) : "q, k and v must have one floating dtype";
    if (!fault)
        return OPDOCK_OK;
    return job->host->fail(
        alike ? OPDOCK_ERROR_VALUE : OPDOCK_ERROR_TYPE, "%s; q is %s, k is %s and v is %s", fault,
        spell(&args[OPDOCK_ATTENTION_Q]).text, spell(&args[OPDOCK_ATTENTION_K]).text,
        spell(&args[OPDOCK_ATTENTION_V]).text);
}

static opdock_status check_mask(const opdock_job *job) {
    const opdock_arg *given = &job->args[OPDOCK_ATTENTION_MASK];
    const int64_t *of_q = job->args[OPDOCK_ATTENTION_Q].shape;
    const int64_t scores[RANK] = {of_q[BATCH], of_q[HEADS], of_q[LENGTH],
                                  job->args[OPDOCK_ATTENTION_K].shape[LENGTH]};
    if (given->value.tag != OPDOCK_TAG_TENSOR)
        return OPDOCK_OK;
    if (given->type != OPDOCK_BOOL && !opdock_is_float(given->type))
        return job->host->fail(OPDOCK_ERROR_TYPE, "mask must be bool or floats, not %s",
                               spell(given).text);
    bool fits = given->ndim <= RANK;
    for (int32_t axis = 0; fits && axis < given->ndim; axis++)
        fits = given->shape[axis] == 1 || given->shape[axis] == scores[RANK - given->ndim + axis];
    if (fits)
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_VALUE, "mask is %s, which does not broadcast to %s",
                           spell(given).text, opdock_spell(given->type, RANK, scores).text);
}

static opdock_status check_lengths(const opdock_job *job) {
    const opdock_arg *given = &job->args[OPDOCK_ATTENTION_KV_LEN];
    const int64_t batch = job->args[OPDOCK_ATTENTION_Q].shape[BATCH];
    if (given->value.tag != OPDOCK_TAG_TENSOR)
        return OPDOCK_OK;
    if (given->type != OPDOCK_I32 && given->type != OPDOCK_I64)
        return job->host->fail(OPDOCK_ERROR_TYPE, "kv_len must be i32 or i64, not %s",
                               spell(given).text);
    if (given->ndim == 1 && given->shape[0] == batch)
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_VALUE, "kv_len must be %s, not %s",
                           opdock_spell(given->type, 1, &batch).text, spell(given).text);
}

/* Revision 1 brought kv_len in i64. */
static uint32_t revision(const opdock_job *job) {
    const opdock_arg *given = &job->args[OPDOCK_ATTENTION_KV_LEN];
    return given->value.tag == OPDOCK_TAG_TENSOR && given->type == OPDOCK_I64;
}

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    opdock_status status = check_operands(job);
    if (status == OPDOCK_OK)
        status = check_mask(job);
    if (status == OPDOCK_OK)
        status = check_lengths(job);
    if (status != OPDOCK_OK)
        return status;
    outputs->type = job->args[OPDOCK_ATTENTION_Q].type;
    outputs->ndim = RANK;
    for (int axis = 0; axis < RANK; axis++)
        outputs->shape[axis] =
            job->args[axis == FEATURES ? OPDOCK_ATTENTION_V : OPDOCK_ATTENTION_Q].shape[axis];
    return OPDOCK_OK;
}

/* A class is a form, without a mask or with one. */
enum { MANY_ROWS, DECODING, FEW_ROWS_MANY_KEYS, FORMS, CLASSES = 2 * FORMS };
enum { MOST_DECODED = 16 }; /* queries */

static uint32_t classify(const opdock_job *job) {
    enum { FEW_ROWS = 1024, FEW_KEYS = 128 };
    const int64_t *of_q = job->args[OPDOCK_ATTENTION_Q].shape;
    const bool few = (double)of_q[BATCH] * (double)of_q[HEADS] * (double)of_q[LENGTH] <= FEW_ROWS &&
                     job->args[OPDOCK_ATTENTION_K].shape[LENGTH] > FEW_KEYS;
    const uint32_t form = of_q[LENGTH] <= MOST_DECODED ? DECODING
                          : few                        ? FEW_ROWS_MANY_KEYS
                                                       : MANY_ROWS;
    return form + (job->args[OPDOCK_ATTENTION_MASK].value.tag == OPDOCK_TAG_TENSOR ? FORMS : 0U);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    static const struct {
        const char *q, *keys, *mask;
    } forms[] = {[MANY_ROWS] = {"[1,8,1024,128]", "[1,8,1024,128]", " mask=bool[1024,1024]"},
                 [DECODING] = {"[4,32,1,128]", "[4,8,4096,128]", " mask=bool[4,1,1,4096]"},
                 [FEW_ROWS_MANY_KEYS] = {"[1,4,64,128]", "[1,4,1024,128]", " mask=bool[64,1024]"}};
    const uint32_t form = class_index % FORMS;
    snprintf(text, capacity, "%s%s %s%s %s%s%s", dtype, forms[form].q, dtype, forms[form].keys,
             dtype, forms[form].keys, class_index >= FORMS ? forms[form].mask : "");
}

const opdock_op_def op_attention = {SIGNATURE(attention),
                                    .class_count = CLASSES,
                                    .infer = infer,
                                    .classify = classify,
                                    .typical = typical,
                                    .cases = attention_cases,
                                    .reference = attention_reference,
                                    .fill = attention_fill,
                                    .verify = attention_verify,
                                    .revision = revision};
