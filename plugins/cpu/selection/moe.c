/* moe_route, a token at a time: scores in vectors, and then topk over the groups and the experts.
 */
#include "selection.h"

#include <math.h>

enum { TOKEN_WORK = 16 }; /* times that of reading the logits */

struct router {
    const opdock_job *job;
    const struct isa *isa;
    opdock_routing plan;
    int64_t tasks, task_bytes;
};

/* A task's arrays. */
struct desk {
    float *scores, *ranks, *bias, *group_ranks;
    char *gathered;
    int64_t *eligible; /* the groups, in order */
    struct shortlist groups, experts;
};

static int64_t place_desk(const struct router *router, struct desk *desk, char *room) {
    const opdock_routing *plan = &router->plan;
    const int64_t floats = in_lines((int64_t)plan->experts * 4);
    const int64_t eligible = in_lines((int64_t)plan->groups * 8);
    int64_t used = 6 * floats + eligible;
    if (room)
        *desk = (struct desk){.scores = (float *)room,
                              .ranks = (float *)(room + floats),
                              .bias = (float *)(room + 2 * floats),
                              .group_ranks = (float *)(room + 3 * floats),
                              .gathered = room + 4 * floats,
                              .eligible = (int64_t *)(room + 6 * floats)};
    used += shortlist_place(&desk->groups, router->isa->selection, 4, plan->groups,
                            plan->top_groups, room ? room + used : NULL);
    return used + shortlist_place(&desk->experts, router->isa->selection, 4,
                                  (int64_t)plan->top_groups * plan->group_size, plan->k,
                                  room ? room + used : NULL);
}

static struct router router_of(const opdock_job *job, const struct isa *isa) {
    struct router router = {job, isa, opdock_plan_routing(job), 0, 0};
    struct desk desk;
    const int64_t tokens = least_of(router.plan.tokens, 1 << 20);
    router.tasks = least_of(tasks_for(job, tokens * router.plan.experts * 4 * TOKEN_WORK), tokens);
    router.task_bytes = place_desk(&router, &desk, NULL);
    return router;
}

static char *cell(const opdock_arg *matrix, int64_t row, int64_t column) {
    return matrix->first + (row * matrix->strides[0] + column * matrix->strides[1]) *
                               opdock_type_size(matrix->type);
}

/* The last axis of `arg`, from `at`. */
static void read_floats(const struct router *router, const struct desk *desk, const opdock_arg *arg,
                        const char *at, float *to) {
    const int64_t count = router->plan.experts;
    const int64_t stride = arg->strides[arg->ndim - 1];
    const int width = opdock_type_size(arg->type);
    if (stride != 1) {
        for (int64_t i = 0; i < count; i++)
            write_bits(desk->gathered + i * width, width,
                       read_bits(at + i * stride * width, width));
        at = desk->gathered;
    }
    if (arg->type == OPDOCK_F32)
        memcpy(to, at, (size_t)count * sizeof *to);
    else
        router->isa->convert(to, OPDOCK_F32, at, arg->type, count);
}

static const int64_t *best_floats(struct shortlist *list, struct source like, const float *ranks,
                                  int64_t count) {
    like.at = (const char *)ranks;
    return best_of_row(list, &like, count);
}

/* Moves the eligible groups' ranks to the front. */
static void choose_groups(const opdock_routing *plan, struct desk *desk, struct source like) {
    const int64_t size = plan->group_size;
    for (int64_t group = 0; group < plan->groups; group++) {
        float first = -INFINITY;
        float second = -INFINITY;
        for (const float *rank = desk->ranks + group * size;
             rank < desk->ranks + (group + 1) * size; rank++) {
            const float lesser = first < *rank ? first : *rank;
            second = lesser > second ? lesser : second;
            first = *rank > first ? *rank : first;
        }
        desk->group_ranks[group] = plan->bias ? first + second : first;
        desk->eligible[group] = 0;
    }
    const int64_t *best = best_floats(&desk->groups, like, desk->group_ranks, plan->groups);
    for (int64_t i = 0; i < plan->top_groups; i++)
        desk->eligible[best[i]] = 1;
    for (int64_t group = 0, kept = 0; group < plan->groups; group++) {
        const int64_t chosen = desk->eligible[group];
        desk->eligible[kept] = group;
        kept += chosen;
    }
    for (int64_t i = 0; i < plan->top_groups; i++)
        memmove(desk->ranks + i * size, desk->ranks + desk->eligible[i] * size,
                (size_t)size * sizeof(float));
}

static void route_token(const struct router *router, struct desk *desk, struct source like,
                        int64_t token) {
    const opdock_routing *plan = &router->plan;
    const uint32_t size = (uint32_t)plan->group_size;
    read_floats(router, desk, plan->logits, cell(plan->logits, token, 0), desk->scores);
    router->isa->selection->score(desk->scores, desk->ranks, desk->bias, plan->experts,
                                  plan->sigmoid);
    if (plan->groups > 1)
        choose_groups(plan, desk, like);
    const int64_t *best =
        best_floats(&desk->experts, like, desk->ranks, (int64_t)plan->top_groups * size);
    double sum = 1e-20;
    for (int64_t i = 0; i < plan->k; i++) {
        uint32_t id = (uint32_t)best[i];
        if (plan->groups > 1)
            id = (uint32_t)desk->eligible[id / size] * size + id % size;
        *(uint32_t *)cell(plan->ids, token, i) = id;
        sum += desk->scores[id];
    }
    const double factor = plan->renormalize ? plan->scale / sum : plan->scale;
    for (int64_t i = 0; i < plan->k; i++)
        *(float *)cell(plan->weights, token, i) =
            (float)(desk->scores[*(uint32_t *)cell(plan->ids, token, i)] * factor);
}

static void route_share(void *argument, int64_t task) {
    const struct router *router = argument;
    const opdock_routing *plan = &router->plan;
    const struct source like = source_of(OPDOCK_F32, true, sizeof(float));
    struct desk desk;
    place_desk(router, &desk, (char *)router->job->scratch + task * router->task_bytes);
    memset(desk.bias, 0, (size_t)in_lines((int64_t)plan->experts * 4));
    if (plan->bias)
        read_floats(router, &desk, plan->bias, plan->bias->first, desk.bias);
    const int64_t end = share_start(plan->tokens, router->tasks, task + 1);
    for (int64_t token = share_start(plan->tokens, router->tasks, task); token < end; token++)
        route_token(router, &desk, like, token);
}

int64_t moe_scratch_bytes(const opdock_job *job, const struct isa *isa) {
    const struct router router = router_of(job, isa);
    return router.tasks * router.task_bytes;
}

void moe_run(const opdock_job *job, const struct isa *isa) {
    struct router router = router_of(job, isa);
    opdock_cpu_of(job)->parallel_for(job, router.tasks, route_share, &router);
}
