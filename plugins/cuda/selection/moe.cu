/* moe_route in one kernel, of which there are two.
 *
 * In registers: a lane holds 8 or 16 adjacent experts, a group has a power of two of lanes, and a
 * token has up to a warp. Softmax and the groups' ranks are shuffles, and the choice is a
 * tournament.
 *
 * In memory, for whatever does not fit that: a warp keeps a token's scores and keys in shared
 * memory or in scratch. Each lane knows the best of its own keys, and looks again only when it has
 * won. */
#include "carry.cuh"
#include "tournament.cuh"

#include <cuda_fp16.h>

namespace {

constexpr uint32_t TAKEN = ~0U; /* no number has this key */

DEVICE uint32_t best_first(float rank) {
    return ordered_f32(rank) ^ 0x7fffffff;
}

DEVICE float half_value(uint32_t bits, uint32_t type) {
    return type == OPDOCK_BF16 ? __uint_as_float(bits << 16)
                               : __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
}

DEVICE float read(const matrix &from, int64_t row, int32_t column) {
    const char *at = from.at + row * from.pitch + column * from.step;
    if (from.type == OPDOCK_F32)
        return __uint_as_float(load<4>(at));
    return from.type == OPDOCK_F64 ? static_cast<float>(*reinterpret_cast<const double *>(at))
                                   : half_value(load<2>(at), from.type);
}

template <class T> DEVICE T &cell(const matrix &of, int64_t row, int32_t column) {
    return *reinterpret_cast<T *>(of.at + row * of.pitch + column * of.step);
}

template <int N>
DEVICE void read_share(const matrix &from, int64_t row, int32_t first, int valid, float padding,
                       float (&to)[N]) {
    const char *at = from.at + row * from.pitch + first * from.step;
    const bool whole = valid >= N && reinterpret_cast<uintptr_t>(at) % VECTOR_BYTES == 0;
    if (whole && from.type == OPDOCK_F32 && from.step == 4) {
        const auto share = *reinterpret_cast<const Packed<4, 4 * N> *>(at);
#pragma unroll
        for (int i = 0; i < N; i++)
            to[i] = __uint_as_float(share[i]);
    } else if (whole && from.step == 2) {
        const auto share = *reinterpret_cast<const Packed<2, 2 * N> *>(at);
#pragma unroll
        for (int i = 0; i < N; i++)
            to[i] = half_value(share[i], from.type);
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            to[i] = i < valid ? read(from, row, first + i) : padding;
    }
}

DEVICE float sum_across(float value, unsigned lanes) {
    return across_lanes(value, lanes, [](float a, float b) { return a + b; });
}

DEVICE float most_across(float value, unsigned lanes) {
    return across_lanes(value, lanes, [](float a, float b) { return fmaxf(a, b); });
}

/* e^(x/2), whose square may be subnormal. */
DEVICE float root_of_exp(float x) {
    float root;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x * (1.44269504F / 2)));
    return root;
}

DEVICE float exponential(float x) {
    return __fmul_rn(root_of_exp(x), root_of_exp(x));
}

/* Both sides of the fraction are scaled down, so that it may be subnormal. */
DEVICE float sigmoid(float logit) {
    constexpr float DOWN = 0x1p-32F;
    const float root = root_of_exp(-logit);
    float share;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(fmaf(root * DOWN, root, DOWN)));
    return __fmul_rn(share, DOWN);
}

struct BestTwo {
    float first = -INFINITY, second = -INFINITY;

    DEVICE void add(float rank) {
        second = fmaxf(second, fminf(first, rank));
        first = fmaxf(first, rank);
    }

    DEVICE uint32_t key(const moe_work &work) const {
        return best_first(work.bias.at ? first + second : first);
    }
};

DEVICE float weight_factor(const moe_work &work, float sum) {
    return work.renormalize ? __fdividef(1, sum + 1e-20F) : 1;
}

/* A small score is e^(logit - most) * share, for sigmoid too. */
struct Normalizer {
    float most = 0, share = 1;
};

/* By one lane, so that the usual path need keep it in no register. */
DEVICE Normalizer normalizer_of(const moe_work &work, int64_t token) {
    if (work.sigmoid)
        return {};
    float most = -INFINITY, sum = 0, low = 0;
#pragma unroll 1
    for (int e = 0; e < work.experts; e++)
        most = fmaxf(most, read(work.logits, token, e));
#pragma unroll 1
    for (int e = 0; e < work.experts; e++) {
        low += exponential(read(work.logits, token, e) - most);
        carry(sum, low);
    }
    return {most, __fdividef(1, sum)};
}

/* A large factor would show what a score lost by underflow. Those weights are made again from the
 * score's fourth root, in an order that keeps each product in range. A lane takes the places that
 * it wrote. */
DEVICE void redo_small_weights(const moe_work &work, int64_t token, int lane, int lanes,
                               float factor) {
    if (__builtin_expect(!(fabsf(factor * work.scale) > 0x1p20F), true))
        return;
    const Normalizer normalizer = normalizer_of(work, token);
#pragma unroll 1
    for (int place = lane; place < work.k; place += lanes) {
        const float logit = read(work.logits, token, cell<int32_t>(work.ids, token, place));
        const float root = exponential((logit - normalizer.most) / 4);
        if (root < 0x1p-20F)
            cell<float>(work.weights, token, place) =
                root * work.scale * root * (root * factor * normalizer.share) * root;
    }
}

template <int N> DEVICE void to_scores(const moe_work &work, unsigned lanes, float (&own)[N]) {
    if (work.sigmoid) {
#pragma unroll
        for (int i = 0; i < N; i++)
            own[i] = sigmoid(own[i]);
        return;
    }
    float most = own[0], sum = 0;
#pragma unroll
    for (int i = 1; i < N; i++)
        most = fmaxf(most, own[i]);
    most = most_across(most, lanes);
#pragma unroll
    for (int i = 0; i < N; i++)
        sum += own[i] = exponential(own[i] - most);
    const float share = __fdividef(1, sum_across(sum, lanes));
#pragma unroll
    for (int i = 0; i < N; i++)
        own[i] = __fmul_rn(own[i], share);
}

template <int N> DEVICE bool is_eligible(const moe_work &work, int group, const float (&ranks)[N]) {
    BestTwo best;
#pragma unroll
    for (int i = 0; i < N; i++)
        best.add(ranks[i]);
    for (unsigned distance = 1; distance < 1U << work.group_lanes_log2; distance *= 2) {
        const BestTwo other = {from_lane_xor(best.first, distance),
                               from_lane_xor(best.second, distance)};
        best = {fmaxf(best.first, other.first),
                fmaxf(fminf(best.first, other.first), fmaxf(best.second, other.second))};
    }
    const uint32_t key = best.key(work);
    int better = 0;
#pragma unroll 4
    for (int other = 0; other < work.groups; other++)
        better += __shfl_sync(ALL_LANES, key, other << work.group_lanes_log2,
                              1 << work.lanes_log2) < key + (other < group);
    return better < work.top_groups;
}

/* With more blocks to a multiprocessor, a thread has too few registers to overlap its shuffles. */
template <int N>
__global__ void __launch_bounds__(WARP_THREADS, N == LANE_SHARE ? 12 : 8)
    in_registers(const __grid_constant__ moe_work work) {
    __shared__ Arena<4, N> arena;
    __shared__ __align__(16) float all_scores[WARP_THREADS * N];
    const unsigned lanes = 1U << work.lanes_log2, lane = threadIdx.x & (lanes - 1);
    const int64_t index = (int64_t{blockIdx.x} * WARP_THREADS + threadIdx.x) >> work.lanes_log2;
    const int64_t token = lesser(index, work.tokens - 1); /* spare lanes must still shuffle */
    const int group_slots = N << work.group_lanes_log2;
    const int group = lane >> work.group_lanes_log2, within = lane * N - group * group_slots;
    const int first = group * work.group_size + within;
    int valid = group < work.groups ? work.group_size - within : 0;
    const uint16_t *chosen = arena.chosen(lanes);
    float *scores = all_scores + (threadIdx.x - lane) * N;
    await_previous_kernel();

    float own[N], ranks[N] = {};
    read_share(work.logits, token, first, valid, -INFINITY, own);
    if (work.bias.at)
        read_share(work.bias, 0, first, valid, 0, ranks);
    to_scores(work, lanes, own);
#pragma unroll
    for (int i = 0; i < N; i++) {
        scores[lane * N + i] = own[i];
        ranks[i] = i < valid ? own[i] + ranks[i] : -INFINITY;
    }
    if (work.groups > 1 && !is_eligible(work, group, ranks))
        valid = 0;
    uint32_t keys[N];
#pragma unroll
    for (int i = 0; i < N; i++)
        keys[i] = i < valid ? best_first(ranks[i]) : TAKEN;
    tournament<4>(keys, lanes, work.k, arena);

    float sum = 0;
#pragma unroll 1
    for (int place = lane; place < work.k; place += lanes)
        sum += scores[chosen[place]];
    const float factor = weight_factor(work, sum_across(sum, lanes));
#pragma unroll 1
    for (int place = lane; place < work.k && index == token; place += lanes) {
        const int slot = chosen[place];
        cell<float>(work.weights, token, place) = scores[slot] * factor * work.scale;
        cell<int32_t>(work.ids, token, place) =
            slot - (slot / N >> work.group_lanes_log2) * (group_slots - work.group_size);
    }
    if (index == token)
        redo_small_weights(work, token, lane, lanes, factor);
}

DEVICE Entry<uint32_t> best_of_lane(const uint32_t *keys, int count) {
    Entry<uint32_t> best = Entry<uint32_t>::last();
    for (uint32_t i = threadIdx.x % WARP; i < static_cast<uint32_t>(count); i += WARP)
        if (keys[i] < best.key)
            best = {i, keys[i]};
    return best;
}

/* Marks the best k keys as taken, and calls `won(place, position)` in the lane that had each. */
template <class Won> DEVICE void take_best(uint32_t *keys, int count, int k, Won won) {
    Entry<uint32_t> own = best_of_lane(keys, count);
    for (int place = 0; place < k; place++) {
        const uint32_t key = warp_least(own.key);
        if (warp_least(own.key == key ? own.position : ~0U) == own.position) {
            won(place, own.position);
            keys[own.position] = TAKEN;
            own = best_of_lane(keys, count);
        }
    }
    __syncwarp();
}

DEVICE void score_token(const moe_work &work, int64_t token, float *scores, float *ranks) {
    const int lane = threadIdx.x % WARP;
    float most = -INFINITY, sum = 0, low = 0;
    for (int e = lane; e < work.experts; e += WARP)
        most = fmaxf(most, scores[e] = read(work.logits, token, e));
    most = most_across(most, WARP);
    for (int e = lane; e < work.experts; e += WARP) {
        low += scores[e] = work.sigmoid ? sigmoid(scores[e]) : exponential(scores[e] - most);
        carry(sum, low);
    }
    const float share = work.sigmoid ? 1 : __fdividef(1, sum_across(sum, WARP));
    for (int e = lane; e < work.experts; e += WARP) {
        scores[e] = __fmul_rn(scores[e], share);
        ranks[e] = scores[e] + (work.bias.at ? read(work.bias, 0, e) : 0);
    }
    __syncwarp();
}

DEVICE void route_token(const moe_work &work, int64_t token, uint32_t *room) {
    const int lane = threadIdx.x % WARP;
    float *scores = reinterpret_cast<float *>(room);
    uint32_t *keys = room + work.experts, *group_keys = keys + work.experts;
    score_token(work, token, scores, reinterpret_cast<float *>(keys));
    if (work.groups > 1) {
        for (int group = lane; group < work.groups; group += WARP) {
            BestTwo best;
            for (int i = 0; i < work.group_size; i++)
                best.add(__uint_as_float(keys[group * work.group_size + i]));
            group_keys[group] = best.key(work);
        }
        take_best(group_keys, work.groups, work.top_groups, [](int, uint32_t) {});
    }
    for (int e = lane; e < work.experts; e += WARP) {
        const bool eligible = work.groups == 1 || group_keys[e / work.group_size] == TAKEN;
        keys[e] = eligible ? best_first(__uint_as_float(keys[e])) : TAKEN;
    }
    float sum = 0, low = 0;
    take_best(keys, work.experts, work.k, [&](int place, uint32_t expert) {
        cell<uint32_t>(work.ids, token, place) = expert;
        low += scores[expert];
        carry(sum, low);
    });
    const float factor = weight_factor(work, sum_across(sum, WARP));
    for (int place = lane; place < work.k; place += WARP)
        cell<float>(work.weights, token, place) =
            scores[cell<uint32_t>(work.ids, token, place)] * factor * work.scale;
    redo_small_weights(work, token, lane, WARP, factor);
    __syncwarp();
}

__global__ void __launch_bounds__(WARP_THREADS) in_memory(const __grid_constant__ moe_work work) {
    extern __shared__ uint32_t shared[];
    constexpr int WARPS = WARP_THREADS / WARP;
    const int64_t words = 2 * int64_t{work.experts} + work.groups;
    const int64_t warp = int64_t{blockIdx.x} * WARPS + threadIdx.x / WARP;
    uint32_t *room = work.spill ? work.spill + warp * words : shared + threadIdx.x / WARP * words;
    await_previous_kernel();
    for (int64_t token = warp; token < work.tokens; token += int64_t{gridDim.x} * WARPS)
        route_token(work, token, room);
}

} // namespace

const void *moe_register_kernel(int lane_share) {
    return lane_share == LANE_SHARE
               ? reinterpret_cast<const void *>(&in_registers<LANE_SHARE>)
               : reinterpret_cast<const void *>(&in_registers<MOST_LANE_SHARE>);
}

const void *moe_memory_kernel(void) {
    return reinterpret_cast<const void *>(&in_memory);
}
