/* moe_route with a token to each lane, so that nothing crosses lanes and none is idle.
 *
 * Each choice is one pass over the experts. The arithmetic is that of a token by itself, in the
 * same order, so a token's result does not depend on how many come with it. */
#include "floats.h"
#include "kernels.h"

typedef double doubles __attribute__((vector_size(2 * VEC_BYTES)));

static const int32_t ruled_out = INT32_MIN; /* below every key */

INLINE vi32 load_keys(const int32_t *from) {
    return (vi32)vec_load((const char *)from, VEC_BYTES);
}

INLINE void put_keys(int32_t *to, vi32 keys) {
    vec_put((char *)to, (vec)keys, false);
}

/* In topk's order, with NaNs on top. A rank is never -0. */
INLINE vi32 keys_of(vf32 ranks) {
    const vi32 bits = (vi32)ranks;
    const vi32 nan = (bits & INT32_MAX) > 0x7f800000;
    return (nan & INT32_MAX) | (~nan & (bits ^ (bits >> 31 & INT32_MAX)));
}

/* Leaves the exponentials, and returns what to multiply them by. */
static vf32 softmax(float *scores, int64_t count) {
    vf32 most = splat(-INFINITY);
    for (int64_t i = 0; i < count; i++)
        most = vec_max_f32(load_floats(scores + i * FLOATS), most);
    doubles total = {0};
    for (int64_t first = 0; first < FLOATS && first < count; first++) {
        vf32 sum = {0};
        for (int64_t i = first; i < count; i += FLOATS) {
            const vf32 power = exponential(load_floats(scores + i * FLOATS) - most);
            put_floats(scores + i * FLOATS, power);
            sum += power;
        }
        total += __builtin_convertvector(sum, doubles);
    }
    return __builtin_convertvector(1 / total, vf32);
}

static void score(const opdock_routing *plan, const struct token_batch *batch) {
    const vf32 share = plan->sigmoid ? splat(1) : softmax(batch->scores, plan->experts);
    const int64_t size = plan->group_size;
    for (int64_t group = 0; group < plan->groups; group++) {
        vf32 first = splat(-INFINITY);
        vf32 second = first;
        for (int64_t i = group * size; i < (group + 1) * size; i++) {
            vf32 own = load_floats(batch->scores + i * FLOATS);
            own = plan->sigmoid ? sigmoid_of(own) : own * share;
            const vf32 rank = own + batch->bias[i];
            put_floats(batch->scores + i * FLOATS, own);
            put_keys(batch->keys + i * FLOATS, keys_of(rank));
            second = vec_max_f32(choose(first < rank, first, rank), second);
            first = vec_max_f32(rank, first);
        }
        put_keys(batch->group_keys + group * FLOATS, keys_of(plan->bias ? first + second : first));
    }
}

struct contender {
    vi32 key, id;
};

INLINE struct contender contender_at(const int32_t *keys, int64_t heat, int32_t seat) {
    return (struct contender){load_keys(keys + (heat + seat) * FLOATS), (vi32){0} + seat};
}

INLINE struct contender winner(struct contender earlier, struct contender later) {
    const vmask passed = vec_relate(OPDOCK_I32, OPDOCK_LT, (vec)earlier.key, (vec)later.key);
    return (struct contender){(vi32)mask_select(4, passed, (vec)later.key, (vec)earlier.key),
                              (vi32)mask_select(4, passed, (vec)later.id, (vec)earlier.id)};
}

/* Lists the k greatest, and rules each out as it goes. */
static void pick(int32_t *keys, int64_t count, int64_t k, int32_t *ids) {
    for (int64_t i = count; i % HEAT; i++)
        put_keys(keys + i * FLOATS, (vi32){0} + ruled_out);
    for (; k--; ids += FLOATS) {
        struct contender best = contender_at(keys, 0, 0);
        for (int64_t heat = 0; heat < count; heat += HEAT) {
            struct contender next =
                winner(winner(contender_at(keys, heat, 0), contender_at(keys, heat, 1)),
                       winner(contender_at(keys, heat, 2), contender_at(keys, heat, 3)));
            next.id += (int32_t)heat;
            best = winner(best, next);
        }
        put_keys(ids, best.id);
        for (int64_t lane = 0; lane < FLOATS; lane++)
            keys[(int64_t)ids[lane] * FLOATS + lane] = ruled_out;
    }
}

void FOR_ISA(route_batch)(const opdock_routing *plan, const struct token_batch *batch) {
    score(plan, batch);
    if (plan->groups > 1) {
        const int64_t size = plan->group_size;
        pick(batch->group_keys, plan->groups, plan->top_groups, batch->ids);
        for (int64_t group = 0; group < plan->groups; group++) {
            const vi32 picked = load_keys(batch->group_keys + group * FLOATS) == ruled_out;
            for (int32_t *at = batch->keys + group * size * FLOATS;
                 at < batch->keys + (group + 1) * size * FLOATS; at += FLOATS)
                put_keys(at, (picked & load_keys(at)) | (~picked & ruled_out));
        }
    }
    pick(batch->keys, plan->experts, plan->k, batch->ids);
}
