/* Multiplies each group of places by its expert's matrix. That is linear with ids. */
#include "experts.h"

/* A unit is a share of a group's tiles, and is the least that a task claims. */
enum { UNIT_COLUMNS = 64, MAX_JOINED_UNITS = 32, PAGE_BYTES = 4096 };

struct shared {
    const opdock_job *job;
    const opdock_linear_call *call;
    const struct grouping *grouping;
    struct grouped_plan plan;
    int64_t units; /* of a group */
    bool may_use_amx;
    struct tile_range *ranges;
    char *scratch; /* of the first task */
};

/* The group that a task has prepared. */
struct own {
    const struct shared *shared;
    char *scratch;
    const struct group *group;
    opdock_arg weight, up, bias; /* its expert's */
    struct linear plan;
};

static const opdock_arg *part_of(opdock_arg *part, const opdock_arg *stack, int64_t expert) {
    if (!stack)
        return NULL;
    *part = *stack;
    if (opdock_is_tensor(stack)) {
        part->first += expert * stack->strides[0] * opdock_type_size(stack->type);
        part->count /= stack->shape[0];
        part->ndim--;
        part->shape++;
        part->strides++;
    } else {
        part->first += expert * (stack->count / opdock_weight_of(stack).matrices);
    }
    return part;
}

static void plan_group(struct own *own, const struct group *group) {
    const struct shared *shared = own->shared;
    opdock_linear_call call = *shared->call;
    call.weight = part_of(&own->weight, call.weight, group->expert);
    call.up = part_of(&own->up, call.up, group->expert);
    call.bias = part_of(&own->bias, call.bias, group->expert);
    call.tokens = group->count;
    own->group = group;
    linear_plan_alone(&own->plan, shared->job, &call, shared->grouping->places + group->first,
                      shared->may_use_amx, own->scratch);
}

static void run_units(void *argument, int64_t first, int64_t end) {
    struct own *own = argument;
    const int64_t units = own->shared->units;
    for (int64_t count = 0; first < end; first += count) {
        const struct group *group = &own->shared->grouping->groups[first / units];
        count = least_of(end - first, units - first % units);
        if (group != own->group) {
            plan_group(own, group);
            linear_prepare_alone(&own->plan);
        }
        linear_run_share(&own->plan, first % units, first % units + count, units);
    }
}

static void run_task(void *argument, int64_t task) {
    const struct shared *shared = argument;
    struct own own = {shared, .scratch = shared->scratch + task * shared->plan.task_bytes};
    claim_tiles(shared->ranges, shared->plan.tasks, task, MAX_JOINED_UNITS, run_units, &own);
}

struct grouped_plan plan_groups(const opdock_job *job, const opdock_linear_call *call) {
    const int64_t places = call->ids->count;
    const double cost = (double)call->rows * (double)call->depth *
                        ((double)least_of(places, call->experts) + (double)places / 8);
    const double units = (double)places * (double)divide_up(call->width, UNIT_COLUMNS);
    struct grouped_plan plan = {
        .tasks = tasks_for(job, cost < 0x1p60 ? (int64_t)cost : INT64_C(1) << 60)};
    plan.tasks = units < (double)plan.tasks ? (int64_t)units : plan.tasks;
    plan.task_bytes = linear_scratch_alone(call, least_of(places, MAX_TILE_TOKENS)) + PAGE_BYTES;
    plan.scratch_bytes = plan.tasks * (plan.task_bytes + (int64_t)sizeof(struct tile_range));
    return plan;
}

/* Linux is asked for AMX only if some group would use it. */
static bool may_use_amx(struct shared *shared) {
    const struct tile_kernels *tiles = ((const struct linear_variant *)shared->job->data)->tiles;
    struct own own = {.shared = shared};
    if (!tiles)
        return false;
    shared->may_use_amx = true;
    plan_group(&own, &(struct group){.count = shared->grouping->largest});
    return own.plan.uses_amx && tiles->permitted();
}

void multiply_groups(const opdock_job *job, const opdock_linear_call *call,
                     const struct grouping *grouping, char *scratch) {
    if (!grouping->count || !call->width)
        return;
    struct shared shared = {job,
                            call,
                            grouping,
                            plan_groups(job, call),
                            .units = divide_up(call->width, UNIT_COLUMNS),
                            .ranges = (struct tile_range *)scratch};
    shared.scratch = scratch + shared.plan.tasks * (int64_t)sizeof *shared.ranges;
    shared.may_use_amx = may_use_amx(&shared);
    share_tiles(shared.ranges, shared.plan.tasks, grouping->count * shared.units);
    opdock_cpu_of(job)->parallel_for(job, shared.plan.tasks, run_task, &shared);
}

/* ---- linear with ids ---- */

const char *stack_refusal(const opdock_linear_call *call) {
    if (call->x->type == OPDOCK_F64)
        return "it takes a stack only with an x of f16, bf16 or f32";
    if (call->experts > INT32_MAX || call->ids->count > MAX_DEPTH)
        return "it has too many experts or ids for any scratch";
    return call->depth > INT32_MAX ? TOO_DEEP : NULL;
}

const char *linear_ids_accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_linear_call call = opdock_linear_of(job);
    const char *refusal = stack_refusal(&call);
    if (!refusal && call.out->count)
        *scratch_bytes = (size_t)(grouping_bytes(&call) + plan_groups(job, &call).scratch_bytes);
    return refusal;
}

/* The row of an id out of range is the residual's, or zeros. */
static void write_unchosen(const struct isa *isa, const opdock_linear_call *call, int64_t place) {
    float values[MAX_TILE_COLUMNS] = {0};
    const struct strided copy = contiguous(values, call->out->type);
    for (int64_t first = 0; first < call->width; first += MAX_TILE_COLUMNS) {
        const int64_t count = least_of(MAX_TILE_COLUMNS, call->width - first);
        if (call->residual)
            strided_copy(isa, copy, strided_from(strided_row(call->residual, place), first), count);
        strided_copy(isa, strided_from(strided_row(call->out, place), first), copy, count);
    }
}

void linear_ids_run(const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_of(job);
    const struct grouping grouping = group_by_expert(&call, job->scratch);
    multiply_groups(job, &call, &grouping, (char *)job->scratch + grouping_bytes(&call));
    for (int64_t i = grouping.in_range; i < grouping.place_count; i++)
        write_unchosen(isa_of(job), &call, grouping.places[i]);
}
