#include "groups.h"

bool pairs_go_alone(const opdock_linear_call *call) {
    enum { EXPERTS_PER_PAIR = 8 };
    return call->experts > MAX_GROUPED_EXPERTS ||
           (call->tokens - 1) * call->slots * EXPERTS_PER_PAIR <= call->experts;
}

struct group_args plan_groups(const opdock_linear_call *call, int32_t pass_pairs) {
    const int64_t pairs = call->tokens * call->slots;
    /* Each expert, and the ids out of range, may have one pass that is not full. */
    const int64_t unfilled = least_of(call->experts + 1, pairs);
    return (struct group_args){.groups = {.ids = by_pair_of(call->ids),
                                          .slots = (int32_t)call->slots,
                                          .experts = (int32_t)call->experts},
                               .pairs = (int32_t)pairs,
                               .pass_pairs = pass_pairs,
                               .passes = (int32_t)(unfilled + (pairs - unfilled) / pass_pairs)};
}

int64_t groups_scratch_bytes(const struct group_args *args) {
    const int64_t bytes =
        args->passes * (int64_t)sizeof(struct expert_pass) + args->pairs * (int64_t)sizeof(int32_t);
    return args->pass_pairs > 1 ? round_up(bytes, 256) : 0;
}

opdock_status start_grouping(const opdock_job *job, struct group_args *args, char *scratch) {
    if (args->pass_pairs <= 1)
        return OPDOCK_OK;
    args->groups.passes = (struct expert_pass *)(void *)scratch;
    args->groups.order = (int32_t *)(args->groups.passes + args->passes);
    const struct grid grid = {1, GROUP_THREADS,
                              (args->groups.experts + 1) * (int64_t)sizeof(int32_t)};
    return start_kernel(job, group_kernel(), args, grid);
}
