/* Checks a call of attention, and gives its outputs' shapes. */
#include "infer.h"

#include "common/checks.h"

#include <opdock/positions.h>
#include <opdock/sdk/number.h>

#include <inttypes.h>
#include <math.h>

enum { BATCH, HEADS, LENGTH, FEATURES, RANK };
enum { MOST_FEATURES = 1 << 24 };

static bool has(const opdock_arg *args, int param) {
    return args[param].value.tag != OPDOCK_TAG_ABSENT;
}

static const char *type_fault(const opdock_arg *args) {
    if (!opdock_is_float(args[OPDOCK_ATTENTION_Q].type))
        return "q must be f16, bf16, f32 or f64";
    for (int i = OPDOCK_ATTENTION_K; i <= OPDOCK_ATTENTION_V; i++)
        if (!opdock_is_float(args[i].type) && !opdock_is_fp8(args[i].type))
            return "k and v must be floats or fp8";
    return NULL;
}

static const char *batch_fault(const opdock_arg *args) {
    const bool paged = has(args, OPDOCK_ATTENTION_PAGE_TABLE);
    const bool ragged = has(args, OPDOCK_ATTENTION_Q_OFFSETS);
    const int64_t of_q = args[OPDOCK_ATTENTION_Q].shape[BATCH];
    const int64_t of_k = args[OPDOCK_ATTENTION_K].shape[BATCH];
    const int64_t of_v = args[OPDOCK_ATTENTION_V].shape[BATCH];
    if (!paged && !ragged)
        return of_k == of_q && of_v == of_q ? NULL : "q, k and v must have the same batch";
    if (ragged && of_q != 1)
        return "with q_offsets, q must be [1, heads, all queries, features]";
    if (of_k != of_v)
        return paged ? "k and v must have the same number of pages"
                     : "k and v must have the same batch";
    return NULL;
}

static const char *shape_fault(const opdock_arg *args) {
    const int64_t *of_q = args[OPDOCK_ATTENTION_Q].shape;
    const int64_t *of_k = args[OPDOCK_ATTENTION_K].shape;
    const int64_t *of_v = args[OPDOCK_ATTENTION_V].shape;
    for (int i = OPDOCK_ATTENTION_Q; i <= OPDOCK_ATTENTION_V; i++)
        if (args[i].ndim != RANK)
            return i > OPDOCK_ATTENTION_Q && has(args, OPDOCK_ATTENTION_PAGE_TABLE)
                       ? "with page_table, k and v must each be [pages, heads, page size, features]"
                       : "q, k and v must each be [batch, heads, length, features]";
    if (batch_fault(args))
        return batch_fault(args);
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
    const char *wrong_type = type_fault(args);
    const char *fault = wrong_type ? wrong_type : shape_fault(args);
    if (!fault)
        return OPDOCK_OK;
    return job->host->fail(
        wrong_type ? OPDOCK_ERROR_TYPE : OPDOCK_ERROR_VALUE, "%s; q is %s, k is %s and v is %s",
        fault, spelled(&args[OPDOCK_ATTENTION_Q]).text, spelled(&args[OPDOCK_ATTENTION_K]).text,
        spelled(&args[OPDOCK_ATTENTION_V]).text);
}

/* Sets `entries` to the number of batch entries. */
static opdock_status check_offsets(const opdock_job *job, int64_t *entries) {
    const opdock_arg *given = &job->args[OPDOCK_ATTENTION_Q_OFFSETS];
    const int64_t of_k = job->args[OPDOCK_ATTENTION_K].shape[BATCH];
    *entries = job->args[OPDOCK_ATTENTION_Q].shape[BATCH];
    if (!opdock_is_tensor(given))
        return OPDOCK_OK;
    TRY(check_indices(job, given, "q_offsets"));
    if (given->ndim != 1 || !given->count)
        return job->host->fail(OPDOCK_ERROR_VALUE, "q_offsets must be [batch + 1], not %s",
                               spelled(given).text);
    *entries = given->count - 1;
    if (has(job->args, OPDOCK_ATTENTION_PAGE_TABLE) || *entries == of_k)
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_VALUE,
                           "q_offsets must have one element more than k's batch of %" PRId64
                           ", and is %s",
                           of_k, spelled(given).text);
}

/* Sets `keys` to the most that an entry can have. */
static opdock_status check_table(const opdock_job *job, int64_t entries, int64_t *keys) {
    const opdock_arg *given = &job->args[OPDOCK_ATTENTION_PAGE_TABLE];
    *keys = job->args[OPDOCK_ATTENTION_K].shape[LENGTH];
    if (!opdock_is_tensor(given))
        return OPDOCK_OK;
    TRY(check_indices(job, given, "page_table"));
    if (given->ndim != 2 || given->shape[0] != entries)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "page_table must be [%" PRId64 ", most pages], with a row for each "
                               "batch entry, not %s",
                               entries, spelled(given).text);
    if (__builtin_mul_overflow(*keys, given->shape[1], keys) || *keys > INT64_C(1) << 48)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "a row of page_table may stand for at most 2^48 keys");
    return OPDOCK_OK;
}

static opdock_status check_lengths(const opdock_job *job, int64_t entries) {
    const opdock_arg *given = &job->args[OPDOCK_ATTENTION_KV_LEN];
    TRY(check_indices(job, given, "kv_len"));
    if (!opdock_is_tensor(given) || (given->ndim == 1 && given->shape[0] == entries))
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_VALUE, "kv_len must be %s, not %s",
                           opdock_spell(given->type, 1, &entries).text, spelled(given).text);
}

static opdock_status check_mask(const opdock_job *job, int64_t keys) {
    const opdock_arg *given = &job->args[OPDOCK_ATTENTION_MASK];
    const int64_t *of_q = job->args[OPDOCK_ATTENTION_Q].shape;
    const int64_t scores[RANK] = {of_q[BATCH], of_q[HEADS], of_q[LENGTH], keys};
    if (!opdock_is_tensor(given))
        return OPDOCK_OK;
    if (given->type != OPDOCK_BOOL && !opdock_is_float(given->type))
        return job->host->fail(OPDOCK_ERROR_TYPE, "mask must be bool or floats, not %s",
                               spelled(given).text);
    bool fits = given->ndim <= RANK;
    for (int32_t axis = 0; fits && axis < given->ndim; axis++)
        fits = given->shape[axis] == 1 || given->shape[axis] == scores[RANK - given->ndim + axis];
    if (fits)
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_VALUE, "mask is %s, which does not broadcast to %s",
                           spelled(given).text, opdock_spell(given->type, RANK, scores).text);
}

static const char *combination_fault(const opdock_arg *args) {
    const opdock_value causal = args[OPDOCK_ATTENTION_CAUSAL].value;
    const bool is_causal = causal.tag == OPDOCK_TAG_ENUM || causal.as.i;
    const bool bottom_right = causal.tag == OPDOCK_TAG_ENUM && causal.as.i == OPDOCK_BOTTOM_RIGHT;
    const bool paged = has(args, OPDOCK_ATTENTION_PAGE_TABLE);
    const bool ragged = has(args, OPDOCK_ATTENTION_Q_OFFSETS);
    if (has(args, OPDOCK_ATTENTION_WINDOW) && !is_causal)
        return "window needs causal";
    if ((paged || ragged) && is_causal && !bottom_right)
        return paged ? "with page_table, causal must be false or bottom_right"
                     : "with q_offsets, causal must be false or bottom_right";
    if (paged && !has(args, OPDOCK_ATTENTION_KV_LEN))
        return "page_table needs kv_len";
    if (ragged && has(args, OPDOCK_ATTENTION_MASK))
        return "a call with q_offsets takes no mask";
    if (args[OPDOCK_ATTENTION_PRECISION].value.as.i > OPDOCK_PRECISION_HALF)
        return "precision must be full or half";
    return NULL;
}

static opdock_status check_options(const opdock_job *job) {
    const opdock_value window = job->args[OPDOCK_ATTENTION_WINDOW].value;
    const opdock_value softcap = job->args[OPDOCK_ATTENTION_SOFTCAP].value;
    const char *fault = combination_fault(job->args);
    if (fault)
        return job->host->fail(OPDOCK_ERROR_VALUE, "%s", fault);
    if (window.tag && window.as.i < 1)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "window must be at least 1, or left out, not %" PRId64, window.as.i);
    if (softcap.tag && !(softcap.as.f >= 0x1p-64 && softcap.as.f <= 0x1p64))
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "softcap must be positive, from 2^-64 to 2^64, or left out, not %g",
                               softcap.as.f);
    for (int i = OPDOCK_ATTENTION_K_SCALE; i <= OPDOCK_ATTENTION_V_SCALE; i++)
        if (!isfinite(job->args[i].value.as.f))
            return job->host->fail(OPDOCK_ERROR_VALUE, "%c_scale must be finite, not %g",
                                   i == OPDOCK_ATTENTION_K_SCALE ? 'k' : 'v',
                                   job->args[i].value.as.f);
    return OPDOCK_OK;
}

opdock_status attention_infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *args = job->args;
    const opdock_arg *q = &args[OPDOCK_ATTENTION_Q];
    int64_t entries = 0;
    int64_t keys = 0;
    TRY(check_operands(job));
    TRY(check_options(job));
    TRY(check_offsets(job, &entries));
    TRY(check_table(job, entries, &keys));
    TRY(check_mask(job, keys));
    TRY(check_lengths(job, entries));
    TRY(check_vector(job, &args[OPDOCK_ATTENTION_SINKS], "sinks", q->shape[HEADS]));
    shape_like(&outputs[0], q);
    outputs[0].shape[FEATURES] = args[OPDOCK_ATTENTION_V].shape[FEATURES];
    shape_like(&outputs[1], q);
    outputs[1].ndim = RANK - 1;
    outputs[1].type =
        args[OPDOCK_ATTENTION_RETURN_LSE].value.as.i || has(args, OPDOCK_ATTENTION_LSE)
            ? OPDOCK_F32
            : OPDOCK_TYPE_COUNT;
    return OPDOCK_OK;
}
