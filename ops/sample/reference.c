/* sample straight from the contract, by a sort, and which other ids the rounding of sums allows. */
#include "common/exact.h"
#include "sample.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A sum may be off by this share of its total, and a weight by this share of itself. */
static const double slack = 1e-5;

struct entry {
    float logit;
    int32_t id;
    double weight; /* 1 for the best */
};

struct ranked_row {
    struct entry *entries; /* best first */
    int32_t count;         /* of those that top_k keeps and that have any weight */
    double uniform, top_p, min_p;
};

static int by_rank(const void *left, const void *right) {
    const struct entry *a = left;
    const struct entry *b = right;
    return a->logit != b->logit ? (a->logit < b->logit) - (a->logit > b->logit)
                                : (a->id > b->id) - (a->id < b->id);
}

static int by_id(const void *left, const void *right) {
    return ((const struct entry *)left)->id - ((const struct entry *)right)->id;
}

static float option_at(const opdock_arg *tensor, float number, int64_t row, float most) {
    const float value = tensor ? (float)exact_read(tensor, tensor, row) : number;
    return value > 0 ? fminf(value, most) : 0;
}

static struct ranked_row rank_row(const opdock_sample_call *call, int64_t row,
                                  struct entry *entries) {
    const float temperature = option_at(call->temperatures, call->temperature, row, FLT_MAX);
    const long double given_k =
        call->top_ks ? exact_read(call->top_ks, call->top_ks, row) : call->top_k;
    const int32_t top_k = temperature == 0                        ? 1
                          : given_k > 0 && given_k < call->length ? (int32_t)given_k
                                                                  : call->length;
    struct ranked_row ranked = {
        entries, 0, option_at(call->uniform, 0, row, OPDOCK_LARGEST_UNIFORM),
        option_at(call->top_ps, call->top_p, row, 1), option_at(call->min_ps, call->min_p, row, 1)};
    for (int32_t id = 0; id < call->length; id++) {
        const float logit = (float)exact_read(call->logits, call->logits, row * call->length + id);
        entries[id] = (struct entry){isnan(logit) ? -INFINITY : logit, id, 0};
    }
    qsort(entries, (size_t)call->length, sizeof *entries, by_rank);
    for (; ranked.count < top_k && entries[ranked.count].logit > -INFINITY; ranked.count++) {
        struct entry *entry = &entries[ranked.count];
        const float gap = entry->logit - entries->logit;
        entry->weight = entry->logit == entries->logit ? 1 : exp((double)gap / temperature);
        if ((float)entry->weight == 0)
            break;
    }
    return ranked;
}

/* How many of the best are kept, if each threshold is off by that share. */
static int32_t kept_of(const struct ranked_row *row, double error) {
    double total = 0;
    for (int32_t i = 0; i < row->count; i++)
        total += row->entries[i].weight;
    const double enough = row->top_p < 1 ? (row->top_p + error) * total : INFINITY;
    const double least = fmin(row->min_p * (1 - error), 1);
    int32_t kept = 1;
    for (double sum = 1; kept < row->count && sum < enough && row->entries[kept].weight >= least;)
        sum += row->entries[kept++].weight;
    return kept;
}

static int64_t draw(const struct ranked_row *row) {
    if (!row->count)
        return 0;
    const int32_t kept = kept_of(row, 0);
    qsort(row->entries, (size_t)kept, sizeof *row->entries, by_id);
    double total = 0;
    for (int32_t i = 0; i < kept; i++)
        total += row->entries[i].weight;
    double sum = 0;
    int32_t i = 0;
    while (i < kept - 1 && (sum += row->entries[i].weight) <= row->uniform * total)
        i++;
    return row->entries[i].id;
}

/* Tries each number of kept ids that rounding could give. */
static bool may_draw(const struct ranked_row *row, int64_t id) {
    if (!row->count)
        return id == 0;
    const int32_t fewest = kept_of(row, -slack);
    const int32_t most = kept_of(row, slack);
    double total = 0;
    double before = 0;
    double own = 0;
    for (int32_t kept = 1; kept <= most; kept++) {
        const struct entry *entry = &row->entries[kept - 1];
        total += entry->weight;
        before += entry->id < id ? entry->weight : 0;
        own += entry->id == id ? entry->weight : 0;
        if (kept >= fewest && own > 0 && before <= (row->uniform + slack) * total &&
            before + own > (row->uniform - slack) * total)
            return true;
    }
    return false;
}

/* Writes the output if `got` is NULL, and otherwise verifies that. */
static opdock_status each_row(const opdock_job *job, const opdock_arg *got) {
    const opdock_sample_call call = opdock_sample_of(job);
    struct entry *entries = calloc((size_t)call.length, sizeof *entries);
    if (!entries)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    const fenv_t hosts = exact_enter();
    opdock_status status = OPDOCK_OK;
    for (int64_t row = 0; row < call.rows && status == OPDOCK_OK; row++) {
        const struct ranked_row ranked = rank_row(&call, row, entries);
        int64_t *right = (int64_t *)call.out->first + row * call.out->strides[0];
        const int64_t id = got ? (int64_t)exact_read(got, got, row) : 0;
        if (!got)
            *right = draw(&ranked);
        else if (!may_draw(&ranked, id))
            status = job->host->fail(
                OPDOCK_ERROR_MISMATCH,
                "row %" PRId64 " drew id %" PRId64 ", and should draw %" PRId64, row, id, *right);
    }
    fesetenv(&hosts);
    free(entries);
    return status;
}

opdock_status sample_reference(const opdock_job *job) {
    return each_row(job, NULL);
}

opdock_status sample_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    (void)param;
    return each_row(expected, got);
}
