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

DEVICE float max_across(float value, unsigned lanes) {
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

    DEVICE uint32_t key(const moe_args &args) const {
        return best_first(args.bias.at ? first + second : first);
    }
};

DEVICE float weight_factor(const moe_args &args, float sum) {
    return args.renormalize ? __fdividef(1, sum + 1e-20F) : 1;
}

/* A small score is e^(logit - row_max) * share, for sigmoid too. */
struct Normalizer {
    float row_max = 0, share = 1;
};

/* By one lane, so that the usual path need keep it in no register. */
DEVICE Normalizer normalizer_of(const moe_args &args, int64_t token) {
    if (args.sigmoid)
        return {};
    float row_max = -INFINITY, sum = 0, low = 0;
#pragma unroll 1
    for (int e = 0; e < args.experts; e++)
        row_max = fmaxf(row_max, read(args.logits, token, e));
#pragma unroll 1
    for (int e = 0; e < args.experts; e++) {
        low += exponential(read(args.logits, token, e) - row_max);
        carry(sum, low);
    }
    return {row_max, __fdividef(1, sum)};
}

/* A large factor would show what a score lost by underflow. Those weights are made again from the
 * score's fourth root, in an order that keeps each product in range. A lane takes the places that
 * it wrote. */
DEVICE void redo_small_weights(const moe_args &args, int64_t token, int lane, int lanes,
                               float factor) {
    if (__builtin_expect(!(fabsf(factor * args.scale) > 0x1p20F), true))
        return;
    const Normalizer normalizer = normalizer_of(args, token);
#pragma unroll 1
    for (int place = lane; place < args.k; place += lanes) {
        const float logit = read(args.logits, token, cell<int32_t>(args.ids, token, place));
        const float root = exponential((logit - normalizer.row_max) / 4);
        if (root < 0x1p-20F)
            cell<float>(args.weights, token, place) =
                root * args.scale * root * (root * factor * normalizer.share) * root;
    }
}

template <int N> DEVICE void to_scores(const moe_args &args, unsigned lanes, float (&own)[N]) {
    if (args.sigmoid) {
#pragma unroll
        for (int i = 0; i < N; i++)
            own[i] = sigmoid(own[i]);
        return;
    }
    float row_max = own[0], sum = 0;
#pragma unroll
    for (int i = 1; i < N; i++)
        row_max = fmaxf(row_max, own[i]);
    row_max = max_across(row_max, lanes);
#pragma unroll
    for (int i = 0; i < N; i++)
        sum += own[i] = exponential(own[i] - row_max);
    const float share = __fdividef(1, sum_across(sum, lanes));
#pragma unroll
    for (int i = 0; i < N; i++)
        own[i] = __fmul_rn(own[i], share);
}

template <int N> DEVICE bool is_eligible(const moe_args &args, int group, const float (&ranks)[N]) {
    BestTwo best;
#pragma unroll
    for (int i = 0; i < N; i++)
        best.add(ranks[i]);
    for (unsigned distance = 1; distance < 1U << args.group_lanes_log2; distance *= 2) {
        const BestTwo other = {from_lane_xor(best.first, distance),
                               from_lane_xor(best.second, distance)};
        best = {fmaxf(best.first, other.first),
                fmaxf(fminf(best.first, other.first), fmaxf(best.second, other.second))};
    }
    const uint32_t key = best.key(args);
    int better = 0;
#pragma unroll 4
    for (int other = 0; other < args.groups; other++)
        better += __shfl_sync(ALL_LANES, key, other << args.group_lanes_log2,
                              1 << args.lanes_log2) < key + (other < group);
    return better < args.top_groups;
}

/* With more blocks to a multiprocessor, a thread has too few registers to overlap its shuffles. */
template <int N>
__global__ void __launch_bounds__(WARP_THREADS, N == LANE_ELEMENTS ? 12 : 8)
    in_registers(const __grid_constant__ moe_args args) {
    __shared__ Arena<4, N> arena;
    __shared__ __align__(16) float all_scores[WARP_THREADS * N];
    const unsigned lanes = 1U << args.lanes_log2, lane = threadIdx.x & (lanes - 1);
    const int64_t index = (int64_t{blockIdx.x} * WARP_THREADS + threadIdx.x) >> args.lanes_log2;
    const int64_t token = lesser(index, args.tokens - 1); /* spare lanes must still shuffle */
    const int group_slots = N << args.group_lanes_log2;
    const int group = lane >> args.group_lanes_log2, within = lane * N - group * group_slots;
    const int first = group * args.group_size + within;
    int valid = group < args.groups ? args.group_size - within : 0;
    const uint16_t *chosen = arena.chosen(lanes);
    float *scores = all_scores + (threadIdx.x - lane) * N;
    admit_next_kernel();
    await_previous_kernel(args);

    float own[N], ranks[N] = {};
    read_share(args.logits, token, first, valid, -INFINITY, own);
    if (args.bias.at)
        read_share(args.bias, 0, first, valid, 0, ranks);
    to_scores(args, lanes, own);
#pragma unroll
    for (int i = 0; i < N; i++) {
        scores[lane * N + i] = own[i];
        ranks[i] = i < valid ? own[i] + ranks[i] : -INFINITY;
    }
    if (args.groups > 1 && !is_eligible(args, group, ranks))
        valid = 0;
    uint32_t keys[N];
#pragma unroll
    for (int i = 0; i < N; i++)
        keys[i] = i < valid ? best_first(ranks[i]) : TAKEN;
    tournament<4>(keys, lanes, args.k, arena);

    float sum = 0;
#pragma unroll 1
    for (int place = lane; place < args.k; place += lanes)
        sum += scores[chosen[place]];
    const float factor = weight_factor(args, sum_across(sum, lanes));
#pragma unroll 1
    for (int place = lane; place < args.k && index == token; place += lanes) {
        const int slot = chosen[place];
        cell<float>(args.weights, token, place) = scores[slot] * factor * args.scale;
        cell<int32_t>(args.ids, token, place) =
            slot - (slot / N >> args.group_lanes_log2) * (group_slots - args.group_size);
    }
    if (index == token)
        redo_small_weights(args, token, lane, lanes, factor);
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
        const uint32_t key = warp_min(own.key);
        if (warp_min(own.key == key ? own.position : ~0U) == own.position) {
            won(place, own.position);
            keys[own.position] = TAKEN;
            own = best_of_lane(keys, count);
        }
    }
    __syncwarp();
}

DEVICE void score_token(const moe_args &args, int64_t token, float *scores, float *ranks) {
    const int lane = threadIdx.x % WARP;
    float row_max = -INFINITY, sum = 0, low = 0;
    for (int e = lane; e < args.experts; e += WARP)
        row_max = fmaxf(row_max, scores[e] = read(args.logits, token, e));
    row_max = max_across(row_max, WARP);
    for (int e = lane; e < args.experts; e += WARP) {
        low += scores[e] = args.sigmoid ? sigmoid(scores[e]) : exponential(scores[e] - row_max);
        carry(sum, low);
    }
    const float share = args.sigmoid ? 1 : __fdividef(1, sum_across(sum, WARP));
    for (int e = lane; e < args.experts; e += WARP) {
        scores[e] = __fmul_rn(scores[e], share);
        ranks[e] = scores[e] + (args.bias.at ? read(args.bias, 0, e) : 0);
    }
    __syncwarp();
}

DEVICE void route_token(const moe_args &args, int64_t token, uint32_t *room) {
    const int lane = threadIdx.x % WARP;
    float *scores = reinterpret_cast<float *>(room);
    uint32_t *keys = room + args.experts, *group_keys = keys + args.experts;
    score_token(args, token, scores, reinterpret_cast<float *>(keys));
    if (args.groups > 1) {
        for (int group = lane; group < args.groups; group += WARP) {
            BestTwo best;
            for (int i = 0; i < args.group_size; i++)
                best.add(__uint_as_float(keys[group * args.group_size + i]));
            group_keys[group] = best.key(args);
        }
        take_best(group_keys, args.groups, args.top_groups, [](int, uint32_t) {});
    }
    for (int e = lane; e < args.experts; e += WARP) {
        const bool eligible = args.groups == 1 || group_keys[e / args.group_size] == TAKEN;
        keys[e] = eligible ? best_first(__uint_as_float(keys[e])) : TAKEN;
    }
    float sum = 0, low = 0;
    take_best(keys, args.experts, args.k, [&](int place, uint32_t expert) {
        cell<uint32_t>(args.ids, token, place) = expert;
        low += scores[expert];
        carry(sum, low);
    });
    const float factor = weight_factor(args, sum_across(sum, WARP));
    for (int place = lane; place < args.k; place += WARP)
        cell<float>(args.weights, token, place) =
            scores[cell<uint32_t>(args.ids, token, place)] * factor * args.scale;
    redo_small_weights(args, token, lane, WARP, factor);
    __syncwarp();
}

__global__ void __launch_bounds__(WARP_THREADS) in_memory(const __grid_constant__ moe_args args) {
    extern __shared__ uint32_t shared[];
    constexpr int WARPS = WARP_THREADS / WARP;
    const int64_t words = 2 * int64_t{args.experts} + args.groups;
    const int64_t warp = int64_t{blockIdx.x} * WARPS + threadIdx.x / WARP;
    uint32_t *room = args.spill ? args.spill + warp * words : shared + threadIdx.x / WARP * words;
    await_previous_kernel();
    for (int64_t token = warp; token < args.tokens; token += int64_t{gridDim.x} * WARPS)
        route_token(args, token, room);
}

} // namespace

const void *moe_register_kernel(int lane_elements) {
    return lane_elements == LANE_ELEMENTS
               ? reinterpret_cast<const void *>(&in_registers<LANE_ELEMENTS>)
               : reinterpret_cast<const void *>(&in_registers<MAX_LANE_ELEMENTS>);
}

const void *moe_memory_kernel(void) {
    return reinterpret_cast<const void *>(&in_memory);
}
