/* moe_route straight from the contract, and which of its choices a rounding error could change. */
#include "reference.h"

#include "common/exact.h"

#include <opdock/positions.h>
#include <opdock/sdk/loop.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Of a score, relative to it. The least normal f32 is added. */
static const long double tolerance = 1e-5L;
static const long double least_normal = 0x1p-126L;

/* An expert, or a group with the inputs of the experts that gave its rank. */
struct rival {
    float rank;
    long double score, doubt; /* how far a right implementation's rank may lie */
    long double inputs[4];
    int64_t id;
};

struct token {
    const opdock_job *job;
    int64_t index, k, count;
    struct rival *experts, *groups; /* the chosen experts come first */
    bool close_call;
    long double factor;    /* from scores to weights */
    const opdock_arg *got; /* the output being judged */
};

static int best_first(const void *left, const void *right) {
    const struct rival *a = left;
    const struct rival *b = right;
    if (isnan(a->rank) || isnan(b->rank) ? !isnan(a->rank) != !isnan(b->rank) : a->rank != b->rank)
        return isnan(a->rank) || a->rank > b->rank ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

/* Whether rounding could swap two rivals. Equal inputs tie in any implementation. */
static bool are_close(const struct rival *a, const struct rival *b) {
    bool same = !isnan(a->rank);
    for (int i = 0; i < 4; i++)
        same &= a->inputs[i] == b->inputs[i];
    return !same && !((long double)a->rank - b->rank > a->doubt + b->doubt);
}

/* Sorts, and notes whether the first `kept`, or with `ordered` their order, could be otherwise. */
static void rank_rivals(struct token *token, struct rival *all, int64_t count, int64_t kept,
                        bool ordered) {
    qsort(all, (size_t)count, sizeof *all, best_first);
    for (int64_t i = ordered ? 0 : kept - 1; i < kept && !token->close_call; i++)
        for (int64_t j = i + 1; j < count; j++)
            token->close_call |= are_close(&all[i], &all[j]);
}

static void score_experts(struct token *token) {
    const opdock_arg *logits = &token->job->args[OPDOCK_MOE_ROUTE_LOGITS];
    const opdock_arg *bias = &token->job->args[OPDOCK_MOE_ROUTE_BIAS];
    const bool sigmoid = token->job->args[OPDOCK_MOE_ROUTE_SCORING].value.as.i == OPDOCK_SIGMOID;
    long double most = -INFINITY;
    long double sum = 0;
    for (int64_t e = 0; e < token->count; e++) {
        const long double logit = exact_read(logits, logits, token->index * token->count + e);
        const long double added = bias->value.tag ? exact_read(bias, bias, e) : 0;
        token->experts[e] = (struct rival){
            .inputs = {exact_round(logit, OPDOCK_F32), exact_round(added, OPDOCK_F32)}, .id = e};
        most = fmaxl(most, token->experts[e].inputs[0]);
    }
    for (int64_t e = 0; e < token->count; e++)
        sum += expl(token->experts[e].inputs[0] - most);
    for (struct rival *expert = token->experts; expert < token->experts + token->count; expert++) {
        const long double logit = expert->inputs[0];
        expert->score = sigmoid ? 1 / (1 + expl(-logit)) : expl(logit - most) / sum;
        expert->rank = (float)((float)expert->score + expert->inputs[1]);
        expert->doubt = tolerance * (expert->score + fabsl(expert->inputs[1]) / 16) + least_normal;
    }
}

/* Moves the eligible experts to the front, and counts them. */
static int64_t choose_groups(struct token *token) {
    const opdock_arg *args = token->job->args;
    const int64_t groups = args[OPDOCK_MOE_ROUTE_GROUPS].value.as.i;
    const int64_t top = args[OPDOCK_MOE_ROUTE_TOP_GROUPS].value.as.i;
    const int64_t size = token->count / groups;
    if (top == groups)
        return token->count;
    for (int64_t g = 0; g < groups; g++) {
        struct rival *members = token->experts + g * size;
        struct rival *group = &token->groups[g];
        qsort(members, (size_t)size, sizeof *members, best_first);
        *group = members[0];
        group->id = g;
        if (args[OPDOCK_MOE_ROUTE_BIAS].value.tag) {
            group->rank += members[1].rank;
            group->doubt += members[1].doubt;
            group->inputs[2] = members[1].inputs[0];
            group->inputs[3] = members[1].inputs[1];
        }
    }
    rank_rivals(token, token->groups, groups, top, false);
    int64_t eligible = 0;
    for (int64_t group = 0; group < groups; group++)
        for (int64_t best = 0; best < top; best++)
            for (int64_t i = 0; i < size && token->groups[best].id == group; i++)
                token->experts[eligible++] = token->experts[group * size + i];
    return eligible;
}

static void route(struct token *token) {
    const opdock_arg *args = token->job->args;
    token->close_call = false;
    score_experts(token);
    rank_rivals(token, token->experts, choose_groups(token), token->k, true);
    long double sum = 1e-20L;
    for (int64_t i = 0; i < token->k; i++)
        sum += token->experts[i].score;
    token->factor = exact_round(exact_read(&args[OPDOCK_MOE_ROUTE_SCALE], NULL, 0), OPDOCK_F32) /
                    (args[OPDOCK_MOE_ROUTE_RENORMALIZE].value.as.i ? sum : 1);
}

static opdock_status each_token(struct token token, opdock_status (*visit)(const struct token *)) {
    const opdock_arg *logits = &token.job->args[OPDOCK_MOE_ROUTE_LOGITS];
    token.k = token.job->args[OPDOCK_MOE_ROUTE_K].value.as.i;
    token.count = logits->shape[1];
    token.experts = calloc((size_t)token.count, 2 * sizeof *token.experts);
    if (!token.experts)
        return token.job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    token.groups = token.experts + token.count;
    const fenv_t hosts = exact_enter();
    opdock_status status = OPDOCK_OK;
    for (; token.index < logits->shape[0] && status == OPDOCK_OK; token.index++) {
        route(&token);
        status = visit(&token);
    }
    fesetenv(&hosts);
    free(token.experts);
    return status;
}

static int32_t *id_at(const struct token *token, const opdock_arg *ids, int64_t place) {
    return (int32_t *)opdock_element(ids, ids, token->index * token->k + place);
}

static opdock_status write_token(const struct token *token) {
    const opdock_arg *args = token->job->args;
    for (int64_t i = 0; i < token->k; i++) {
        exact_write(&args[OPDOCK_MOE_ROUTE_WEIGHTS], token->index * token->k + i,
                    token->experts[i].score * token->factor);
        *id_at(token, &args[OPDOCK_MOE_ROUTE_IDS], i) = (int32_t)token->experts[i].id;
    }
    return OPDOCK_OK;
}

opdock_status moe_reference(const opdock_job *job) {
    return each_token((struct token){.job = job}, write_token);
}

static opdock_status judge_ids(const struct token *token) {
    for (int64_t i = 0; i < token->k; i++) {
        const int32_t id = *id_at(token, token->got, i);
        bool right = token->close_call ? id >= 0 && id < token->count : id == token->experts[i].id;
        for (int64_t j = 0; j < i; j++)
            right &= id != *id_at(token, token->got, j);
        if (!right)
            return token->job->host->fail(OPDOCK_ERROR_MISMATCH,
                                          "choice %" PRId64 " of token %" PRId64
                                          " is %d and should be %" PRId64,
                                          i, token->index, id, token->experts[i].id);
    }
    return OPDOCK_OK;
}

static opdock_status judge_weights(const struct token *token) {
    for (int64_t i = 0; i < token->k && !token->close_call; i++) {
        const long double right = token->experts[i].score * token->factor;
        const long double got = exact_read(token->got, token->got, token->index * token->k + i);
        const long double room = 2 * tolerance * fabsl(right) + least_normal;
        if (isnan(right) ? !isnan(got) : !(got == (float)right || fabsl(got - right) <= room))
            return token->job->host->fail(OPDOCK_ERROR_MISMATCH,
                                          "choice %" PRId64 " of token %" PRId64
                                          " is %.9Lg and should be %.9Lg",
                                          i, token->index, got, right);
    }
    return OPDOCK_OK;
}

opdock_status moe_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    return each_token((struct token){.job = expected, .got = got},
                      param == OPDOCK_MOE_ROUTE_IDS ? judge_ids : judge_weights);
}
