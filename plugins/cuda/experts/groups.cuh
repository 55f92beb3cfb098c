/* Reads which pairs go with which expert. */
#pragma once

#include "floats.cuh"
#include "kernel_args.h"

DEVICE const char *element_of(const by_pair &tensor, int64_t token, int64_t slot) {
    return tensor.first + token * tensor.token + slot * tensor.slot;
}

/* Gives -1 for an id out of range. It reads past L1, as a kernel may call it before its wait. */
DEVICE int expert_of(const expert_groups &groups, uint32_t pair) {
    const uint32_t token = pair / groups.slots;
    const char *at = element_of(groups.ids, token, pair - token * groups.slots);
    const int64_t id = groups.ids.type == OPDOCK_I64
                           ? __ldcg(reinterpret_cast<const int64_t *>(at))
                           : __ldcg(reinterpret_cast<const int32_t *>(at));
    return id >= 0 && id < groups.experts ? static_cast<int>(id) : -1;
}

DEVICE expert_pass pass_of(const expert_groups &groups, int number) {
    return groups.passes ? groups.passes[number]
                         : expert_pass{expert_of(groups, number), number, 1, 0};
}

DEVICE int pair_at(const expert_groups &groups, int place) {
    return groups.passes ? groups.order[place] : place;
}
