/* moe_route. A team of work-items takes a token.
 *
 * The team keeps a key for each expert and for each group, in local memory or else in scratch. The
 * lanes own the keys in turn. In each round the team finds the minimum of its lanes' least keys,
 * and strikes that key out. */
#if IN_SCRATCH
#define KEYS global
#define FENCE (CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#else
#define KEYS local
#define FENCE CLK_LOCAL_MEM_FENCE
#endif
#define STRUCK 0xffffffffU /* after the key of any rank */

/* The best rank has the least key, and a NaN is best. */
DEVICE uint key_of(float rank) {
    const int size = as_int(rank) & INT_MAX;
    return (size > 0x7f800000 ? INT_MAX : as_int(rank) < 0 ? -size : size) ^ INT_MAX;
}

DEVICE float rank_of(uint key) {
    const int number = key ^ INT_MAX;
    return as_float(number < 0 ? -number | INT_MIN : number);
}

struct team {
    local ulong *votes; /* two sets, so that one barrier serves a vote */
    uint lane, lanes, set;
};

/* Every work-item of the group must come here. Returns what its team's lanes gave. */
DEVICE local const ulong *vote(struct team *team, ulong own) {
    local ulong *votes = team->votes + (team->set ^= GROUP);
    votes[team->lane] = own;
    barrier(FENCE);
    return votes;
}

DEVICE ulong least_of(struct team *team, ulong own) {
    local const ulong *votes = vote(team, own);
    for (uint i = 0; i < team->lanes; i++)
        own = min(own, votes[i]);
    return own;
}

DEVICE float sum_of(struct team *team, float own) {
    local const ulong *votes = vote(team, as_uint(own));
    float sum = 0;
    for (uint i = 0; i < team->lanes; i++)
        sum += as_float((uint)votes[i]);
    return sum;
}

/* Gives the index of the least key, and strikes that out. */
DEVICE uint take_best(struct team *team, KEYS uint *keys, uint count) {
    uint least = STRUCK;
    uint where = 0;
    for (uint i = team->lane; i < count; i += team->lanes) {
        where = keys[i] < least ? i : where;
        least = min(least, keys[i]);
    }
    const uint best = (uint)least_of(team, upsample(least, where));
    if ((best & (team->lanes - 1)) == team->lane)
        keys[best] = STRUCK;
    return best;
}

DEVICE float number_at(global char *const *token, const struct moe_args *all, int operand, uint i) {
    global const char *at = token[operand] + i * all->step[operand];
    const uint type = all->types[operand];
#if DOUBLES
    if (type == F64)
        return (float)*(global const double *)at;
#endif
    return float_at(at, type);
}

/* `softmax` has the greatest logit, and the sum of the exponentials below it. */
DEVICE float score_of(float logit, const struct moe_args *all, float2 softmax) {
    const float power = exp(all->sigmoid ? -fabs(logit) : logit - softmax.x);
    return all->sigmoid ? (logit < 0 ? power : 1) / (1 + power) : power / softmax.y;
}

/* For a score that has underflowed, and may still give a normal weight. That is made from the
 * score's fourth root, in an order that keeps each product in range. */
DEVICE float small_weight(float logit, const struct moe_args *all, float2 softmax, float divisor) {
    const float root = exp((all->sigmoid ? logit : logit - softmax.x) / 4);
    const float share = root / divisor / (all->sigmoid ? 1 : softmax.y);
    return root * all->scale * root * share * root;
}

DEVICE float2 rank_experts(struct team *team, KEYS uint *keys, global char *const *token,
                           const struct moe_args *all) {
    float most = -INFINITY;
    float sum = 0, low = 0;
    for (uint e = team->lane; e < all->experts; e += team->lanes) {
        const float logit = number_at(token, all, LOGITS, e);
        keys[e] = as_uint(logit);
        most = fmax(most, logit);
    }
    most = rank_of((uint)least_of(team, key_of(most)));
    for (uint e = team->lane; e < all->experts && !all->sigmoid; e += team->lanes) {
        low += exp(as_float(keys[e]) - most);
        CARRY(float, sum, low);
    }
    const float2 softmax = (float2)(most, sum_of(team, sum));
    for (uint e = team->lane; e < all->experts; e += team->lanes) {
        const float bias = all->has_bias ? number_at(token, all, BIAS, e) : 0;
        keys[e] = key_of(score_of(as_float(keys[e]), all, softmax) + bias);
    }
    return softmax;
}

/* Strikes out the experts of all but the best groups. */
DEVICE void choose_groups(struct team *team, KEYS uint *keys, const struct moe_args *all) {
    const uint groups = all->groups > 1 ? all->groups : 0;
    const uint size = all->experts / all->groups;
    KEYS uint *group_keys = keys + all->experts;
    barrier(FENCE);
    for (uint g = team->lane; g < groups; g += team->lanes) {
        uint2 best = STRUCK;
        for (uint i = 0; i < size; i++) {
            const uint key = keys[g * size + i];
            best = (uint2)(min(best.x, key), min(best.y, max(best.x, key)));
        }
        group_keys[g] = all->has_bias ? key_of(rank_of(best.x) + rank_of(best.y)) : best.x;
    }
    for (uint round = 0; round < (groups ? all->top_groups : 0); round++)
        take_best(team, group_keys, groups);
    for (uint g = team->lane; g < groups; g += team->lanes)
        for (uint i = 0; i < size && group_keys[g] != STRUCK; i++)
            keys[g * size + i] = STRUCK;
    barrier(FENCE);
}

KERNEL moe(global char *logits, global char *bias, global char *weights, global char *ids,
           global uint *scratch, const struct moe_args all, local uint *near) {
    local ulong votes[2 * GROUP];
    const uint lanes = 1U << all.lanes_log2;
    const uint lane = get_local_id(0) & (lanes - 1);
    const uint index = (get_group_id(0) * GROUP + get_local_id(0)) >> all.lanes_log2;
    const uint k = index < all.tokens ? all.k : 0; /* spare teams must still reach the barriers */
    const ulong pitch = (all.experts + all.groups) | 1;
    struct team team = {votes + (get_local_id(0) - lane), lane, lanes, 0};
#if IN_SCRATCH
    global uint *keys = scratch + index * pitch;
#else
    local uint *keys = near + (get_local_id(0) >> all.lanes_log2) * pitch;
#endif
    global char *token[] = {logits, bias, weights, ids};
    UNROLL for (int i = 0; i < MOE_OPERANDS; i++) token[i] +=
        all.offset[i] + min(index, all.tokens - 1) * all.token_step[i];

    const float2 softmax = rank_experts(&team, keys, token, &all);
    choose_groups(&team, keys, &all);
    float sum = 0, low = 0;
    for (uint place = 0; place < all.k; place++) {
        const uint best = take_best(&team, keys, all.experts);
        if (place < k && (place & (lanes - 1)) == lane)
            *(global int *)(token[IDS] + place * all.step[IDS]) = best;
    }
    for (uint place = lane; place < k; place += lanes) {
        const int id = *(global int *)(token[IDS] + place * all.step[IDS]);
        const float score = score_of(number_at(token, &all, LOGITS, id), &all, softmax);
        *(global float *)(token[WEIGHTS] + place * all.step[WEIGHTS]) = score;
        low += score;
        CARRY(float, sum, low);
    }
    sum = sum_of(&team, sum) + 1e-20f;
    const float divisor = all.renormalize ? sum : 1;
    for (uint place = lane; place < k; place += lanes) {
        global float *weight = (global float *)(token[WEIGHTS] + place * all.step[WEIGHTS]);
        if (*weight < 0x1p-100f) {
            const int id = *(global int *)(token[IDS] + place * all.step[IDS]);
            *weight = small_weight(number_at(token, &all, LOGITS, id), &all, softmax, divisor);
        } else {
            *weight = *weight / divisor * all.scale;
        }
    }
}
