/* attention: its revisions, its classes, and how much work a call is. */
#include "attention_cases.h"
#include "common/builtin.h"
#include "fill.h"
#include "infer.h"
#include "reference.h"

#include <opdock/positions.h>
#include <opdock/sdk/attention.h>
#include <opdock/sdk/number.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { BATCH, HEADS, LENGTH };

static bool is_mixed(const opdock_arg *args) {
    const opdock_type type = args[OPDOCK_ATTENTION_Q].type;
    return args[OPDOCK_ATTENTION_K].type != type || args[OPDOCK_ATTENTION_V].type != type;
}

/* Revision 1 brought kv_len in i64, and revision 2 a k and v of other dtypes than q's. */
static uint32_t revision(const opdock_job *job) {
    return is_mixed(job->args) ? 2 : job->args[OPDOCK_ATTENTION_KV_LEN].type == OPDOCK_I64;
}

/* ---- Classes ---- */

/* A class is a form of some variant. Ragged calls have two classes of their own. */
enum { MANY_ROWS, DECODING, FEW_ROWS_MANY_KEYS, FORMS };
enum { PLAIN, MASKED, MIXED, PAGED, VARIANTS };
enum { RAGGED = VARIANTS * FORMS, RAGGED_DECODING, CLASSES };
enum { MOST_DECODED = 16 }; /* queries */

static uint32_t classify(const opdock_job *job) {
    enum { FEW_ROWS = 1024, FEW_KEYS = 128 };
    const int64_t *of_q = job->args[OPDOCK_ATTENTION_Q].shape;
    const opdock_arg *table = &job->args[OPDOCK_ATTENTION_PAGE_TABLE];
    const opdock_arg *offsets = &job->args[OPDOCK_ATTENTION_Q_OFFSETS];
    if (offsets->value.tag)
        return of_q[LENGTH] < offsets->count ? RAGGED_DECODING : RAGGED;
    const int64_t keys =
        job->args[OPDOCK_ATTENTION_K].shape[LENGTH] * (table->value.tag ? table->shape[1] : 1);
    const bool few = (double)of_q[BATCH] * (double)of_q[HEADS] * (double)of_q[LENGTH] <= FEW_ROWS &&
                     keys > FEW_KEYS;
    const uint32_t form = of_q[LENGTH] <= MOST_DECODED ? DECODING
                          : few                        ? FEW_ROWS_MANY_KEYS
                                                       : MANY_ROWS;
    const uint32_t variant = table->value.tag                             ? PAGED
                             : is_mixed(job->args)                        ? MIXED
                             : job->args[OPDOCK_ATTENTION_MASK].value.tag ? MASKED
                                                                          : PLAIN;
    return variant * FORMS + form;
}

static void typical_paged(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    enum { PAGE = 16 };
    static const struct {
        int entries, heads, key_heads, queries, keys;
    } calls[CLASSES] = {[PAGED * FORMS + MANY_ROWS] = {1, 8, 8, 1024, 1024},
                        [PAGED * FORMS + DECODING] = {4, 32, 8, 1, 4096},
                        [PAGED * FORMS + FEW_ROWS_MANY_KEYS] = {1, 4, 4, 64, 1024},
                        [RAGGED] = {4, 8, 2, 1024, 1024},
                        [RAGGED_DECODING] = {4, 32, 8, 4, 4096}};
    const int entries = calls[class_index].entries;
    const int columns = calls[class_index].keys / PAGE;
    char pool[64];
    char offsets[32] = "";
    snprintf(pool, sizeof pool, "%s[%d,%d,%d,128]", dtype, entries * columns,
             calls[class_index].key_heads, PAGE);
    if (class_index >= RAGGED)
        snprintf(offsets, sizeof offsets, " q_offsets=i32[%d]", entries + 1);
    snprintf(text, capacity,
             "%s[%d,%d,%d,128] %s %s causal=bottom_right kv_len=i32[%d] page_table=i32[%d,%d]%s",
             dtype, *offsets ? 1 : entries, calls[class_index].heads, calls[class_index].queries,
             pool, pool, entries, entries, columns, offsets);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    static const struct {
        const char *q, *keys, *mask;
    } forms[] = {[MANY_ROWS] = {"[1,8,1024,128]", "[1,8,1024,128]", " mask=bool[1024,1024]"},
                 [DECODING] = {"[4,32,1,128]", "[4,8,4096,128]", " mask=bool[4,1,1,4096]"},
                 [FEW_ROWS_MANY_KEYS] = {"[1,4,64,128]", "[1,4,1024,128]", " mask=bool[64,1024]"}};
    const uint32_t form = class_index % FORMS;
    const uint32_t variant = class_index / FORMS;
    const char *cache = dtype;
    const char *options = variant == MASKED ? forms[form].mask : "";
    if (variant >= PAGED) {
        typical_paged(class_index, dtype, text, capacity);
        return;
    }
    if (variant == MIXED) {
        const bool half = strstr(dtype, "f16") != NULL;
        cache = half ? "f8e4m3" : "f16";
        options = half ? "" : " precision=half";
    }
    snprintf(text, capacity, "%s%s %s%s %s%s%s", dtype, forms[form].q, cache, forms[form].keys,
             cache, forms[form].keys, options);
}

/* ---- Work, with the inputs that bench makes: full lengths, and queries shared evenly ---- */

static double queries_per_entry(const opdock_attention_plan *plan) {
    return (double)plan->queries / (plan->ragged ? fmax((double)plan->batches, 1) : 1);
}

/* The sum of min(i, most) for i from 1 to `last`. */
static double capped_sum(double last, double most) {
    const double rising = fmax(fmin(last, most), 0);
    return rising * (rising + 1) / 2 + fmax(last - rising, 0) * most;
}

/* How many pairs of a query and a key one head of one entry scores. */
static double scores_per_head(const opdock_attention_plan *plan) {
    const double queries = queries_per_entry(plan);
    const double keys = (double)plan->keys;
    if (!plan->causal)
        return queries * keys;
    const double last = plan->bottom_right ? keys : queries; /* the end of the last query's keys */
    const double window = (double)plan->window;
    const double seen = capped_sum(last, keys) - capped_sum(last - queries, keys);
    return plan->window
               ? seen - capped_sum(last - window, keys) + capped_sum(last - queries - window, keys)
               : seen;
}

static uint64_t saturated(double count) {
    return count < 0x1p64 ? (uint64_t)count : UINT64_MAX;
}

static uint64_t arithmetic(const opdock_job *job, opdock_type *type) {
    const opdock_attention_plan plan = opdock_plan_attention(job);
    *type = plan.half && !opdock_is_half(plan.type) ? OPDOCK_BF16 : plan.type;
    return saturated(2 * (double)plan.batches * (double)(plan.key_heads * plan.group) *
                     scores_per_head(&plan) * (double)(plan.depth + plan.value_depth));
}

static double distinct_bytes(const opdock_arg *arg) {
    double bytes =
        arg->value.tag == OPDOCK_TAG_TENSOR && arg->count ? opdock_type_size(arg->type) : 0;
    for (int32_t axis = 0; axis < arg->ndim; axis++)
        bytes *= arg->strides[axis] ? (double)arg->shape[axis] : 1;
    return bytes;
}

/* Of k and v, only what the page table names and the windows reach is read. */
static void traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    const opdock_attention_plan plan = opdock_plan_attention(job);
    const double stored = (double)plan.k.arg->shape[BATCH] * (double)plan.k.arg->shape[LENGTH];
    const double keys = (double)plan.keys;
    const double reached =
        (double)plan.batches *
        (plan.window ? fmin(keys, (double)plan.window + queries_per_entry(&plan) - 1) : keys);
    double bytes[2] = {0};
    for (uint32_t i = 0; i < job->arg_count; i++) {
        const bool in_part =
            (i == OPDOCK_ATTENTION_K || i == OPDOCK_ATTENTION_V) && reached < stored;
        bytes[i == OPDOCK_ATTENTION_OUT || i == OPDOCK_ATTENTION_LSE] +=
            in_part ? distinct_bytes(&job->args[i]) / stored * reached
                    : distinct_bytes(&job->args[i]);
    }
    *read = saturated(bytes[0]);
    *written = saturated(bytes[1]);
}

const opdock_op_def op_attention = {SIGNATURE(attention),
                                    .class_count = CLASSES,
                                    .infer = attention_infer,
                                    .classify = classify,
                                    .typical = typical,
                                    .cases = attention_cases,
                                    .reference = attention_reference,
                                    .fill = attention_fill,
                                    .verify = attention_verify,
                                    .traffic = traffic,
                                    .revision = revision,
                                    .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,
                                    .arithmetic = arithmetic,
                                    .fill_fitted = attention_fill_fitted};
