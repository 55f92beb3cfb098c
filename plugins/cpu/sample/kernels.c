/* The vector passes of sample, over logits or their keys. */
#include "kernels.h"

#include "simd/exponential.h"

enum { CHAINS = 4, STEP = CHAINS * LANES, AHEAD_BYTES = 512 };

INLINE vu32 keys_or_bits(vu32 bits) {
    return bits ^ (~(vu32)((vi32)bits >> 31) & INT32_MAX);
}

/* Loads the vector from the `first`th on, of which `count` are valid. */
INLINE vf32 load_logits(opdock_type type, const char *at, int64_t first, int64_t count) {
    at += first * opdock_type_size(type);
    if (type == OPDOCK_U32)
        return first_lanes((vf32)keys_or_bits((vu32)vec_load(at, 4 * count)), count,
                           splat(-INFINITY));
    return load_scores(type, at, count);
}

/* The maximum drops a NaN in its first argument. */
INLINE float largest_of(opdock_type type, const char *at, int64_t count) {
    vf32 largest = splat(-INFINITY);
    for (int64_t i = 0; i < count; i += LANES)
        largest = vec_max_f32(load_logits(type, at, i, count - i), largest);
    return largest_lane(largest)[0];
}

/* Of whole chunks that lie so many apart, since memory serves several streams faster than one. */
INLINE void maxima_apart(opdock_type type, float *to, const char *at, int64_t apart) {
    const int64_t size = opdock_type_size(type), vectors = most_of(LINE_BYTES / size / LANES, 1);
    vf32 chains[CHAINS];
    EACH (j, CHAINS)
        chains[j] = splat(-INFINITY);
    for (int64_t first = 0; first < CHUNK; first += vectors * LANES)
        EACH (j, CHAINS) {
            const char *line = at + (j * apart * CHUNK + first) * size;
            prefetch_to_l1(line, AHEAD_BYTES);
            EACH (i, vectors)
                chains[j] = vec_max_f32(load_logits(type, line, i * LANES, LANES), chains[j]);
        }
    EACH (j, CHAINS)
        to[j * apart] = largest_lane(chains[j])[0];
}

INLINE float maxima_as(opdock_type type, float *to, struct logits logits) {
    const int64_t bytes = (int64_t)CHUNK * opdock_type_size(type);
    const int64_t apart = logits.count / CHUNK / CHAINS;
    const int64_t chunks = divide_up(logits.count, CHUNK);
    for (int64_t chunk = 0; chunk < apart; chunk++)
        maxima_apart(type, to + chunk, logits.at + chunk * bytes, apart);
    for (int64_t chunk = CHAINS * apart; chunk < chunks; chunk++)
        to[chunk] = largest_of(type, logits.at + chunk * bytes,
                               least_of(CHUNK, logits.count - chunk * CHUNK));
    return largest_of(OPDOCK_F32, (const char *)to, chunks);
}

static float maxima(float *to, struct logits logits) {
    return WITH_TYPE(logits.type, maxima_as, to, logits);
}

/* Adding 0 turns -0 into 0. */
INLINE void store_keys(uint32_t *to, vf32 logits) {
    vec_store((char *)to, (vec)keys_or_bits((vu32)(vec_max_f32(logits, splat(-INFINITY)) + 0.F)),
              false);
}

INLINE void keys_as(opdock_type type, uint32_t *to, struct logits logits) {
    int64_t i = 0;
    for (; i + LANES <= logits.count; i += LANES)
        store_keys(to + i, load_logits(type, logits.at, i, LANES));
    if (i < logits.count)
        store_keys(to + i, load_logits(type, logits.at, i, logits.count - i));
}

static void keys(uint32_t *to, struct logits logits) {
    WITH_TYPE(logits.type, keys_as, to, logits);
}

INLINE vf32 weights_of(vf32 logits, struct weighing weighing) {
    const vf32 best = splat(weighing.best);
    logits = vec_max_f32(logits, splat(-INFINITY));
    /* The best may be infinite, and its difference from itself is then NaN. */
    const vf32 gap = where_below(logits, best, logits - best, splat(0));
    const vf32 weights = decaying_exponential(gap * weighing.boost * weighing.factor);
    return where_below(weights, splat(weighing.least), splat(0), weights);
}

INLINE float weigh_as(opdock_type type, float *to, struct logits logits, struct weighing weighing) {
    vf32 sum = {0};
    int64_t i = 0;
    for (; i + STEP <= logits.count; i += STEP) {
        vf32 weights[CHAINS];
        EACH (j, CHAINS)
            weights[j] = weights_of(load_logits(type, logits.at, i + j * LANES, LANES), weighing);
        EACH (j, CHAINS)
            store_f32(to + i + j * LANES, weights[j]);
        sum += (weights[0] + weights[1]) + (weights[2] + weights[3]);
    }
    for (; i < logits.count; i += LANES) {
        const vf32 weights =
            weights_of(load_logits(type, logits.at, i, logits.count - i), weighing);
        store_f32(to + i, weights);
        sum += weights;
    }
    return sum_lanes(sum)[0];
}

static float weigh(float *to, struct logits logits, const struct weighing *weighing) {
    return logits.type == OPDOCK_U32 ? weigh_as(OPDOCK_U32, to, logits, *weighing)
                                     : WITH_TYPE(logits.type, weigh_as, to, logits, *weighing);
}

const struct sample_kernels FOR_ISA(sample) = {maxima, keys, weigh};
