/* Runs moe_route with one token in each lane, so that nothing crosses lanes and no lane is idle.
 *
 * Each choice is one argmax pass over the experts. The arithmetic is that of a single token, in the
 * same order, so a token's result does not depend on the batch size. */
#include "kernels.h"
#include "moe_math.h"

typedef double doubles __attribute__((vector_size(2 * VEC_BYTES)));

static const int32_t excluded = INT32_MIN; /* below every key */

INLINE vi32 load_keys(const int32_t *from) {
    return (vi32)vec_load((const char *)from, VEC_BYTES);
}

INLINE void store_keys(int32_t *to, vi32 keys) {
    vec_store((char *)to, (vec)keys, false);
}

/* Makes keys that sort as in topk, with NaNs greatest. A rank is never -0. */
INLINE vi32 keys_of(vf32 ranks) {
    const vi32 bits = (vi32)ranks;
    const vi32 nan = (bits & INT32_MAX) > 0x7f800000;
    return (nan & INT32_MAX) | (~nan & (bits ^ (bits >> 31 & INT32_MAX)));
}

/* Replaces the logits by their exponentials, and returns the reciprocal of their sum. */
static vf32 softmax(float *scores, int64_t count) {
    vf32 max = splat(-INFINITY);
    for (int64_t i = 0; i < count; i++)
        max = vec_max_f32(load_floats(scores + i * FLOATS), max);
    doubles total = {0};
    for (int64_t first = 0; first < FLOATS && first < count; first++) {
        vf32 sum = {0};
        for (int64_t i = first; i < count; i += FLOATS) {
            const vf32 power = exponential(load_floats(scores + i * FLOATS) - max);
            store_floats(scores + i * FLOATS, power);
            sum += power;
        }
        total += __builtin_convertvector(sum, doubles);
    }
    return __builtin_convertvector(1 / total, vf32);
}

static void score(const opdock_routing *plan, const struct token_batch *batch) {
    const vf32 inverse_sum = plan->sigmoid ? splat(1) : softmax(batch->scores, plan->experts);
    const int64_t size = plan->group_size;
    for (int64_t group = 0; group < plan->groups; group++) {
        vf32 first = splat(-INFINITY);
        vf32 second = first;
        for (int64_t i = group * size; i < (group + 1) * size; i++) {
            vf32 own = load_floats(batch->scores + i * FLOATS);
            own = plan->sigmoid ? sigmoid_of(own) : own * inverse_sum;
            const vf32 rank = own + batch->bias[i];
            store_floats(batch->scores + i * FLOATS, own);
            store_keys(batch->keys + i * FLOATS, keys_of(rank));
            second = vec_max_f32(choose(first < rank, first, rank), second);
            first = vec_max_f32(rank, first);
        }
        store_keys(batch->group_keys + group * FLOATS,
                   keys_of(plan->bias ? first + second : first));
    }
}

struct candidate {
    vi32 key, id;
};

INLINE struct candidate candidate_at(const int32_t *keys, int64_t base, int32_t offset) {
    return (struct candidate){load_keys(keys + (base + offset) * FLOATS), (vi32){0} + offset};
}

INLINE struct candidate max_candidate(struct candidate earlier, struct candidate later) {
    const vmask is_greater = vec_compare(OPDOCK_I32, OPDOCK_LT, (vec)earlier.key, (vec)later.key);
    return (struct candidate){(vi32)mask_select(4, is_greater, (vec)later.key, (vec)earlier.key),
                              (vi32)mask_select(4, is_greater, (vec)later.id, (vec)earlier.id)};
}

/* Writes the ids of the k greatest keys, and overwrites each of those keys with `excluded`. */
static void pick_topk(int32_t *keys, int64_t count, int64_t k, int32_t *ids) {
    for (int64_t i = count; i % ARGMAX_KEYS; i++)
        store_keys(keys + i * FLOATS, (vi32){0} + excluded);
    for (; k--; ids += FLOATS) {
        struct candidate best = candidate_at(keys, 0, 0);
        for (int64_t base = 0; base < count; base += ARGMAX_KEYS) {
            struct candidate next = max_candidate(
                max_candidate(candidate_at(keys, base, 0), candidate_at(keys, base, 1)),
                max_candidate(candidate_at(keys, base, 2), candidate_at(keys, base, 3)));
            next.id += (int32_t)base;
            best = max_candidate(best, next);
        }
        store_keys(ids, best.id);
        for (int64_t lane = 0; lane < FLOATS; lane++)
            keys[(int64_t)ids[lane] * FLOATS + lane] = excluded;
    }
}

void FOR_ISA(route_batch)(const opdock_routing *plan, const struct token_batch *batch) {
    score(plan, batch);
    if (plan->groups > 1) {
        const int64_t size = plan->group_size;
        pick_topk(batch->group_keys, plan->groups, plan->top_groups, batch->ids);
        for (int64_t group = 0; group < plan->groups; group++) {
            const vi32 picked = load_keys(batch->group_keys + group * FLOATS) == excluded;
            for (int32_t *at = batch->keys + group * size * FLOATS;
                 at < batch->keys + (group + 1) * size * FLOATS; at += FLOATS)
                store_keys(at, (picked & load_keys(at)) | (~picked & excluded));
        }
    }
    pick_topk(batch->keys, plan->experts, plan->k, batch->ids);
}
