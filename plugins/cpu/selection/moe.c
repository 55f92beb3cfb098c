/* Runs moe_route a token at a time: it computes the scores in vectors, and then runs topk over the
 * groups and the experts. With few experts and a small k, tokens go in batches instead: see
 * moe_batch.c. */
#include "selection.h"

#include <float.h>
#include <math.h>

enum { TOKEN_WORK = 16 }; /* a token's cost, relative to reading its logits */
enum { MAX_LANES = 16 };

struct router {
    const opdock_job *job;
    const struct isa *isa;
    opdock_routing plan;
    int64_t batch, batches; /* tokens per batch, and the number of batches */
    int64_t tasks, task_bytes;
};

/* A task's arrays in scratch. */
struct workspace {
    float *scores, *ranks, *bias, *group_ranks;
    char *gathered;
    int64_t *eligible; /* the chosen groups, in ascending order */
    struct candidates groups, experts;
    struct token_batch batch;
};

static int64_t place_batch(const struct router *router, struct workspace *ws, char *scratch) {
    const int64_t each =
        round_to_lines(round_up(router->plan.experts, ARGMAX_KEYS) * 4 * router->batch);
    if (scratch)
        *ws = (struct workspace){.bias = (float *)scratch,
                                 .gathered = scratch + each, /* twice the size, for f64 */
                                 .batch = {.bias = (float *)scratch,
                                           .scores = (float *)(scratch + 3 * each),
                                           .ids = (int32_t *)(scratch + 4 * each),
                                           .keys = (int32_t *)(scratch + 5 * each),
                                           .group_keys = (int32_t *)(scratch + 6 * each)}};
    return 7 * each;
}

static int64_t place_workspace(const struct router *router, struct workspace *ws, char *scratch) {
    const opdock_routing *plan = &router->plan;
    if (router->batch > 1)
        return place_batch(router, ws, scratch);
    const int64_t floats = round_to_lines((int64_t)plan->experts * 4);
    const int64_t eligible = round_to_lines((int64_t)plan->groups * 8);
    int64_t used = 6 * floats + eligible;
    if (scratch)
        *ws = (struct workspace){.scores = (float *)scratch,
                                 .ranks = (float *)(scratch + floats),
                                 .bias = (float *)(scratch + 2 * floats),
                                 .group_ranks = (float *)(scratch + 3 * floats),
                                 .gathered = scratch + 4 * floats,
                                 .eligible = (int64_t *)(scratch + 6 * floats)};
    used += candidates_init(&ws->groups, router->isa->selection, 4, plan->groups, plan->top_groups,
                            scratch ? scratch + used : NULL);
    return used + candidates_init(&ws->experts, router->isa->selection, 4,
                                  (int64_t)plan->top_groups * plan->group_size, plan->k,
                                  scratch ? scratch + used : NULL);
}

/* A batch makes one pass over the experts for each choice, and costs the same when it is not
 * full. */
static bool suits_batches(const opdock_routing *plan, int64_t lanes) {
    enum { MAX_EXPERTS = 512, MAX_PASSES = 16, MAX_VISITS = 2048 };
    return plan->experts <= MAX_EXPERTS && plan->k <= MAX_PASSES &&
           plan->top_groups <= MAX_PASSES && plan->experts * plan->k <= MAX_VISITS &&
           plan->tokens >= least_of(lanes, plan->experts / 8 + 2);
}

static struct router router_of(const opdock_job *job, const struct isa *isa) {
    struct router router = {.job = job, .isa = isa, .plan = opdock_plan_routing(job)};
    const opdock_routing *plan = &router.plan;
    struct workspace ws;
    router.batch = suits_batches(plan, isa->selection->lanes) ? isa->selection->lanes : 1;
    /* divide_up could overflow here: an empty call may have INT64_MAX tokens. */
    router.batches = plan->tokens / router.batch + (plan->tokens % router.batch != 0);
    const int64_t bytes = least_of(plan->tokens, 1 << 20) * plan->experts * 4;
    router.tasks = least_of(tasks_for(job, bytes * TOKEN_WORK), router.batches);
    router.task_bytes = place_workspace(&router, &ws, NULL) + TASK_GAP;
    return router;
}

static const char *logits_of(const opdock_routing *plan, int64_t token) {
    return plan->logits->first +
           token * plan->logits->strides[0] * opdock_type_size(plan->logits->type);
}

/* Reads one row of `arg`, which starts at `at`, as contiguous f32. */
static void read_floats(const struct router *router, const struct workspace *ws,
                        const opdock_arg *arg, const char *at, float *to) {
    const int64_t count = router->plan.experts;
    const int64_t stride = arg->strides[arg->ndim - 1];
    const int width = opdock_type_size(arg->type);
    if (stride != 1) {
        for (int64_t i = 0; i < count; i++)
            write_bits(ws->gathered + i * width, width, read_bits(at + i * stride * width, width));
        at = ws->gathered;
    }
    if (arg->type == OPDOCK_F32)
        memcpy(to, at, (size_t)count * sizeof *to);
    else
        router->isa->convert(to, OPDOCK_F32, at, arg->type, count);
}

static const int64_t *topk_floats(struct candidates *list, struct source like, const float *ranks,
                                  int64_t count) {
    like.at = (const char *)ranks;
    return topk_of_row(list, &like, count);
}

typedef float quad __attribute__((vector_size(16)));

/* Both return `b` where either is NaN, like SSE's instructions, which GCC does not pick itself. */
#ifdef __SSE__
#define quad_max __builtin_ia32_maxps
#define quad_min __builtin_ia32_minps
#else
static inline quad quad_max(quad a, quad b) {
    for (int i = 0; i < 4; i++)
        b[i] = a[i] > b[i] ? a[i] : b[i];
    return b;
}

static inline quad quad_min(quad a, quad b) {
    return -quad_max(-a, -b);
}
#endif

/* Updates each lane's two greatest ranks, and ignores NaN. */
static inline void update_top2(quad *first, quad *second, quad rank) {
    *second = quad_max(quad_min(*first, rank), *second);
    *first = quad_max(rank, *first);
}

static float rank_group(const float *ranks, int64_t size, bool by_two) {
    const quad lowest = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    quad first = lowest;
    quad second = lowest;
    int64_t done = 0;
    for (quad some; done + 4 <= size; done += 4) {
        memcpy(&some, ranks + done, sizeof some);
        update_top2(&first, &second, some);
    }
    for (; done < size; done++)
        update_top2(&first, &second, (quad){ranks[done], -INFINITY, -INFINITY, -INFINITY});
    for (int apart = 2; apart; apart /= 2) { /* reduces the lanes into lane 0 */
        const quad others = {second[apart], second[apart + 1]};
        update_top2(&first, &second, (quad){first[apart], first[apart + 1]});
        second = quad_max(others, second);
    }
    return by_two ? first[0] + second[0] : first[0];
}

/* Moves the eligible groups' ranks to the front. */
static void choose_groups(const opdock_routing *plan, struct workspace *ws, struct source like) {
    const int64_t size = plan->group_size;
    for (int64_t group = 0; group < plan->groups; group++) {
        ws->group_ranks[group] = rank_group(ws->ranks + group * size, size, plan->bias);
        ws->eligible[group] = 0;
    }
    const int64_t *best = topk_floats(&ws->groups, like, ws->group_ranks, plan->groups);
    for (int64_t i = 0; i < plan->top_groups; i++)
        ws->eligible[best[i]] = 1;
    for (int64_t group = 0, kept = 0; group < plan->groups; group++) {
        const int64_t chosen = ws->eligible[group];
        ws->eligible[kept] = group;
        kept += chosen;
    }
    for (int64_t i = 0; i < plan->top_groups; i++)
        memmove(ws->ranks + i * size, ws->ranks + ws->eligible[i] * size,
                (size_t)size * sizeof(float));
}

static double logit_of(const struct router *router, int64_t token, int64_t expert) {
    const opdock_arg *logits = router->plan.logits;
    const char *at = logits_of(&router->plan, token) +
                     expert * logits->strides[1] * opdock_type_size(logits->type);
    float logit = 0;
    if (logits->type == OPDOCK_F32)
        memcpy(&logit, at, sizeof logit);
    else
        router->isa->convert(&logit, OPDOCK_F32, at, logits->type, 1);
    return logit;
}

/* Whether the factor is large enough to reveal the precision that a score lost by underflow. */
static bool is_large(double factor) {
    return fabs(factor) > 0x1p20;
}

/* Recomputes in f64 the weights whose scores underflowed in f32. */
__attribute__((noinline)) static void redo_small_weights(const struct router *router, int64_t token,
                                                         double factor) {
    const opdock_routing *plan = &router->plan;
    const int32_t *ids = (int32_t *)plan->ids->first + token * plan->ids->strides[0];
    float *weights = (float *)plan->weights->first + token * plan->weights->strides[0];
    double max = plan->sigmoid ? 0 : -INFINITY;
    double total = plan->sigmoid ? 1 : 0;
    for (int64_t expert = 0; expert < plan->experts && !plan->sigmoid; expert++)
        max = fmax(max, logit_of(router, token, expert));
    for (int64_t expert = 0; expert < plan->experts && !plan->sigmoid; expert++)
        total += exp(logit_of(router, token, expert) - max);
    for (int64_t i = 0; i < plan->k; i++) {
        /* A sigmoid this small equals the exponential too. */
        const double score =
            exp(logit_of(router, token, ids[i * plan->ids->strides[1]]) - max) / total;
        if (score < FLT_MIN)
            weights[i * plan->weights->strides[1]] = (float)(score * factor);
    }
}

/* Writes a token's ids and weights, from `ids` and `scores` of stride `pitch`. Returns the factor
 * from scores to weights. */
static inline double write_token(const opdock_routing *plan, int64_t token, const int32_t *ids,
                                 const float *scores, int64_t pitch) {
    int32_t *to_ids = (int32_t *)plan->ids->first + token * plan->ids->strides[0];
    float *weights = (float *)plan->weights->first + token * plan->weights->strides[0];
    const int64_t k = plan->k;
    double sum = 1e-20;
    for (int64_t i = 0; i < k; i++)
        sum += scores[ids[i * pitch] * pitch];
    const double factor = plan->renormalize ? plan->scale / sum : plan->scale;
    for (int64_t i = 0; i < k; i++) {
        const int32_t id = ids[i * pitch];
        to_ids[i * plan->ids->strides[1]] = id;
        weights[i * plan->weights->strides[1]] = (float)(scores[id * pitch] * factor);
    }
    return factor;
}

static void route_token(const struct router *router, struct workspace *ws, struct source like,
                        int64_t token) {
    const opdock_routing *plan = &router->plan;
    const uint32_t size = (uint32_t)plan->group_size;
    read_floats(router, ws, plan->logits, logits_of(plan, token), ws->scores);
    router->isa->selection->score(ws->scores, ws->ranks, ws->bias, plan->experts, plan->sigmoid);
    if (plan->groups > 1)
        choose_groups(plan, ws, like);
    const int64_t *best =
        topk_floats(&ws->experts, like, ws->ranks, (int64_t)plan->top_groups * size);
    int32_t *ids = (int32_t *)ws->gathered;
    for (int64_t i = 0; i < plan->k; i++) {
        const uint32_t id = (uint32_t)best[i];
        ids[i] =
            (int32_t)(plan->groups > 1 ? (uint32_t)ws->eligible[id / size] * size + id % size : id);
    }
    const double factor = write_token(plan, token, ids, ws->scores, 1);
    if (is_large(factor))
        redo_small_weights(router, token, factor);
}

/* Spare lanes repeat the last token. */
static void route_batch(const struct router *router, const struct workspace *ws, int64_t first) {
    const opdock_routing *plan = &router->plan;
    const opdock_arg *logits = plan->logits;
    const struct token_batch *batch = &ws->batch;
    const int64_t lanes = router->batch;
    const int64_t count = least_of(lanes, plan->tokens - first);
    const int64_t width = opdock_type_size(logits->type);
    const bool converts = logits->type != OPDOCK_F32;
    int64_t offsets[MAX_LANES];
    for (int64_t lane = 0; lane < lanes; lane++)
        offsets[lane] = least_of(lane, count - 1) * logits->strides[0] * width;
    router->isa->transpose(
        &(struct transpose_args){.to = converts ? ws->gathered : (char *)batch->scores,
                                 .pitch = lanes * width,
                                 .from = logits_of(plan, first),
                                 .offsets = offsets,
                                 .row_stride = logits->strides[1] * width,
                                 .unit = width,
                                 .rows = plan->experts,
                                 .columns = lanes});
    if (converts)
        router->isa->convert(batch->scores, OPDOCK_F32, ws->gathered, logits->type,
                             plan->experts * lanes);
    router->isa->selection->route_batch(plan, batch);
    double factors[MAX_LANES];
    bool any_large = false;
    for (int64_t lane = 0; lane < count; lane++) {
        factors[lane] =
            write_token(plan, first + lane, batch->ids + lane, batch->scores + lane, lanes);
        any_large |= is_large(factors[lane]);
    }
    for (int64_t lane = 0; any_large && lane < count; lane++)
        if (is_large(factors[lane]))
            redo_small_weights(router, first + lane, factors[lane]);
}

static void route_share(void *argument, int64_t task) {
    const struct router *router = argument;
    const opdock_routing *plan = &router->plan;
    const struct source like = source_of(OPDOCK_F32, true, sizeof(float));
    struct workspace ws;
    place_workspace(router, &ws, (char *)router->job->scratch + task * router->task_bytes);
    /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): scratch is never NULL */
    memset(ws.bias, 0, (size_t)round_to_lines((int64_t)plan->experts * 4));
    if (plan->bias)
        read_floats(router, &ws, plan->bias, plan->bias->first, ws.bias);
    const int64_t end = share_start(router->batches, router->tasks, task + 1);
    for (int64_t i = share_start(router->batches, router->tasks, task); i < end; i++)
        if (router->batch > 1)
            route_batch(router, &ws, i * router->batch);
        else
            route_token(router, &ws, like, i);
}

int64_t moe_scratch_bytes(const opdock_job *job, const struct isa *isa) {
    const struct router router = router_of(job, isa);
    return router.tasks * router.task_bytes;
}

void moe_run(const opdock_job *job, const struct isa *isa) {
    struct router router = router_of(job, isa);
    opdock_cpu_of(job)->parallel_for(job, router.tasks, route_share, &router);
}
