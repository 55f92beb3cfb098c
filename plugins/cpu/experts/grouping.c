/* Sorts the places of `ids` by expert, with a counting sort, and cuts them into groups. */
#include "experts.h"

#include <string.h>

static int64_t most_groups(const opdock_linear_call *call) {
    const int64_t places = call->ids->count;
    return least_of(places, call->experts) + places / MAX_TILE_TOKENS;
}

int64_t grouping_bytes(const opdock_linear_call *call) {
    return round_up((call->ids->count + call->experts + 1) * (int64_t)sizeof(int64_t) +
                        most_groups(call) * (int64_t)sizeof(struct group),
                    2 * (int64_t)LINE_BYTES);
}

/* An id out of range counts as one expert more. */
static int64_t expert_at(const opdock_linear_call *call, int64_t token, int64_t slot) {
    const int64_t id = pair_index_at(call->ids, token, slot);
    return id >= 0 && id < call->experts ? id : call->experts;
}

static void add_groups(struct grouping *grouping, int64_t expert, int64_t first, int64_t count) {
    const int64_t share = equal_share(count, MAX_TILE_TOKENS);
    grouping->largest = most_of(grouping->largest, share);
    for (int64_t done = 0; done < count; done += share)
        grouping->groups[grouping->count++] =
            (struct group){expert, first + done, least_of(share, count - done)};
}

struct grouping group_by_expert(const opdock_linear_call *call, char *scratch) {
    struct grouping grouping = {.places = (int64_t *)scratch, .place_count = call->ids->count};
    int64_t *next = grouping.places + grouping.place_count; /* first each expert's count */
    grouping.groups = (struct group *)(next + call->experts + 1);
    memset(next, 0, (size_t)(call->experts + 1) * sizeof *next);
    for (int64_t token = 0; token < call->tokens; token++)
        for (int64_t slot = 0; slot < call->slots; slot++)
            next[expert_at(call, token, slot)]++;
    for (int64_t expert = 0; expert < call->experts; expert++) {
        const int64_t count = next[expert];
        add_groups(&grouping, expert, grouping.in_range, count);
        next[expert] = grouping.in_range;
        grouping.in_range += count;
    }
    next[call->experts] = grouping.in_range;
    for (int64_t token = 0; token < call->tokens; token++)
        for (int64_t slot = 0; slot < call->slots; slot++)
            grouping.places[next[expert_at(call, token, slot)]++] = token * call->slots + slot;
    return grouping;
}
