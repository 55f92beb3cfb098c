/* moe_route. */
#include "common/builtin.h"
#include "moe_cases.h"
#include "reference.h"

#include <opdock/positions.h>
#include <opdock/sdk/number.h>
#include <opdock/sdk/testing.h>
#include <opdock/sdk/text.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MOST_EXPERTS = 1 << 30 };

static opdock_status check_tensors(const opdock_job *job) {
    const opdock_arg *x = &job->args[OPDOCK_MOE_ROUTE_LOGITS];
    const opdock_arg *b = &job->args[OPDOCK_MOE_ROUTE_BIAS];
    if (!opdock_is_float(x->type) || x->ndim != 2 || x->shape[1] > MOST_EXPERTS)
        return job->host->fail(opdock_is_float(x->type) ? OPDOCK_ERROR_VALUE : OPDOCK_ERROR_TYPE,
                               "logits must be floats of shape [tokens, experts], with at most "
                               "2^30 experts, not %s",
                               opdock_spell(x->type, x->ndim, x->shape).text);
    if (b->value.tag == OPDOCK_TAG_TENSOR &&
        (!opdock_is_float(b->type) || b->ndim != 1 || b->shape[0] != x->shape[1]))
        return job->host->fail(opdock_is_float(b->type) ? OPDOCK_ERROR_VALUE : OPDOCK_ERROR_TYPE,
                               "bias must be floats of shape [%" PRId64 "], not %s", x->shape[1],
                               opdock_spell(b->type, b->ndim, b->shape).text);
    return OPDOCK_OK;
}

static opdock_status check_counts(const opdock_job *job) {
    const int64_t experts = job->args[OPDOCK_MOE_ROUTE_LOGITS].shape[1];
    const int64_t all = job->args[OPDOCK_MOE_ROUTE_GROUPS].value.as.i;
    const int64_t top = job->args[OPDOCK_MOE_ROUTE_TOP_GROUPS].value.as.i;
    const int64_t chosen = job->args[OPDOCK_MOE_ROUTE_K].value.as.i;
    if (all < 1 || experts % all || (!experts && all > 1))
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "groups is %" PRId64 "; it must be positive and divide the %" PRId64
                               " experts",
                               all, experts);
    if (top < 1 || top > all)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "top_groups is %" PRId64 "; it must be from 1 to %" PRId64
                               ", the number of groups",
                               top, all);
    if (chosen < 0 || chosen > experts / all * top)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "k is %" PRId64 "; it must be from 0 to %" PRId64
                               ", the number of eligible experts",
                               chosen, experts / all * top);
    if (all > 1 && all == experts &&
        job->args[OPDOCK_MOE_ROUTE_BIAS].value.tag == OPDOCK_TAG_TENSOR)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "groups is %" PRId64 ", which leaves one expert in each; with a "
                               "bias, a group is ranked by its two best",
                               all);
    return OPDOCK_OK;
}

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    opdock_status status = check_tensors(job);
    if (status == OPDOCK_OK)
        status = check_counts(job);
    for (int i = 0; i < 2 && status == OPDOCK_OK; i++) {
        outputs[i].type = i ? OPDOCK_I32 : OPDOCK_F32;
        outputs[i].ndim = 2;
        outputs[i].shape[0] = job->args[OPDOCK_MOE_ROUTE_LOGITS].shape[0];
        outputs[i].shape[1] = job->args[OPDOCK_MOE_ROUTE_K].value.as.i;
    }
    return status;
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    (void)class_index;
    snprintf(text, capacity, "%s[4096,256] k=8", dtype);
}

/* Some stretches of logits have sigmoids that underflow, and some softmaxes that do. */
static double stretched(double logit, size_t index) {
    enum { STRETCH = 1024 };
    const size_t which = index / STRETCH % 8;
    return which == 3 ? logit - 100 : which == 5 ? 30 * logit : logit;
}

/* Hard values are rare, as one of them leaves its token's ranks undecided. Ties are common. */
static void fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count) {
    const size_t size = (size_t)opdock_type_size(type);
    const bool check = purpose == OPDOCK_FOR_CHECK;
    const bool coarse = check && opdock_random(&seed) % 2;
    const double reach = param == OPDOCK_MOE_ROUTE_BIAS ? 0.125 : 4;
    const uint64_t levels = !coarse ? 1 << 24 : param == OPDOCK_MOE_ROUTE_BIAS ? 3 : 41;
    seed += param;
    for (size_t i = 0; i < (size_t)count; i++) {
        const uint64_t random = opdock_random(&seed);
        double value = reach * (2 * (double)(random % levels) / (double)levels - 1);
        if (check && param == OPDOCK_MOE_ROUTE_LOGITS)
            value = stretched(value, i);
        uint64_t bits =
            opdock_is_float(type) ? opdock_round_number(opdock_float_value(value), type) : 0;
        if (check && param == OPDOCK_MOE_ROUTE_LOGITS && (random >> 32) % 509 == 0)
            opdock_fill_numbers(param, purpose, random, type, &bits, 1);
        memcpy((char *)elements + i * size, &bits, size);
    }
}

const opdock_op_def op_moe_route = {
    SIGNATURE(moe_route),       .infer = infer, .typical = typical,  .cases = moe_cases,
    .reference = moe_reference, .fill = fill,   .verify = moe_verify};
