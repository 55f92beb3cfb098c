/* Radix select in shared memory.
 *
 * The window of values that holds the wanted rank is cut into 256 equal bins, and shrinks to the
 * bin that holds it. It starts from the least and the greatest value rather than from the top bits,
 * so crowded values cost no more passes than spread ones. Only counts come from atomics. */
#pragma once

#include "keys.cuh"

/* A warp or the whole block, and the start of its shared memory. */
struct Team {
    uint32_t size, rank;
    uint32_t *bins; /* and after them a counter */

    DEVICE void sync() const {
        if (size == WARP)
            __syncwarp();
        else
            __syncthreads();
    }

    DEVICE uint32_t *counter() const {
        return bins + BINS;
    }

    DEVICE char *room() const {
        return reinterpret_cast<char *>(bins) + TEAM_HEADER_BYTES;
    }
};

DEVICE Team team_of(const block_args &args, int64_t &row) {
    extern __shared__ __align__(16) char shared[];
    const uint32_t number = args.team_size == WARP ? threadIdx.x / WARP : 0;
    row = args.team_size == WARP ? int64_t{blockIdx.x} * (blockDim.x / WARP) + number : blockIdx.x;
    return {args.team_size, threadIdx.x - number * WARP,
            reinterpret_cast<uint32_t *>(shared + number * args.team_bytes)};
}

template <class T> struct Window {
    T low, high;
    uint32_t below, inside; /* how many values */
};

/* `each(f)` calls f with this thread's share of the values, of which the team has `count`. */
template <class T, class Each>
DEVICE Window<T> whole_window(const Team &team, uint32_t count, Each each) {
    T low = ~T{0}, high = 0;
    each([&](T value) {
        low = lesser(low, value);
        high = greater(high, value);
    });
    low = warp_min(low);
    high = warp_min(~high);
    if (team.size > WARP) {
        T *slots = reinterpret_cast<T *>(team.bins);
        const uint32_t lane = team.rank % WARP, slot = lesser(lane, team.size / WARP - 1);
        if (lane == 0) {
            slots[team.rank / WARP] = low;
            slots[WARP + team.rank / WARP] = high;
        }
        __syncthreads();
        low = warp_min(slots[slot]);
        high = warp_min(slots[WARP + slot]);
        __syncthreads();
    }
    return {low, ~high, 0, count};
}

struct Bin {
    uint32_t number, before, count;
};

/* Each warp does this for itself, which saves a barrier. */
DEVICE Bin bin_of_rank(const uint32_t *bins, uint32_t rank) {
    constexpr int SHARE = BINS / WARP;
    const uint32_t lane = threadIdx.x % WARP;
    const auto own = reinterpret_cast<const Packed<4, 4 * SHARE> *>(bins)[lane];
    uint32_t sum = 0;
#pragma unroll
    for (int i = 0; i < SHARE; i++)
        sum += own[i];
    const uint32_t through = warp_running_sum(sum);
    Bin bin = {lane * SHARE, through - sum, own[0]};
#pragma unroll
    for (int i = 1; i < SHARE; i++)
        if (bin.before + bin.count <= rank)
            bin = {lane * SHARE + i, bin.before + bin.count, own[i]};
    const int holder = __popc(__ballot_sync(ALL_LANES, through <= rank));
    return {__shfl_sync(ALL_LANES, bin.number, holder), __shfl_sync(ALL_LANES, bin.before, holder),
            __shfl_sync(ALL_LANES, bin.count, holder)};
}

/* Shrinks the window until it is one value wide, or `done` with it. */
template <class T, class Done, class Each>
DEVICE Window<T> narrow(const Team &team, Window<T> window, uint32_t rank, Done done, Each each) {
    while (window.low < window.high && !done(window)) {
        const T reach = window.high - window.low;
        const int bits = sizeof(T) == 4 ? 32 - __clz(static_cast<int>(reach))
                                        : 64 - __clzll(static_cast<int64_t>(reach));
        const int shift = greater(bits - 8, 0);
        for (uint32_t i = team.rank; i < BINS / 4; i += team.size)
            reinterpret_cast<uint4 *>(team.bins)[i] = {};
        team.sync();
        each([&](T value) {
            if (value - window.low <= reach)
                atomicAdd(&team.bins[(value - window.low) >> shift], 1);
        });
        team.sync();
        const Bin bin = bin_of_rank(team.bins, rank - window.below);
        team.sync();
        const T low = window.low + (T{bin.number} << shift);
        window = {low, low + lesser(window.high - low, (T{1} << shift) - 1),
                  window.below + bin.before, bin.count};
    }
    return window;
}

/* A bound that at least `k` and at most `max_entries` of the entries are within. Where too many
 * share the last key, their positions, which are below `end`, are cut in the same way. `keys` has
 * the kth, or else has nothing inside, and is left as narrow as it became. */
template <class K, class Each>
DEVICE Entry<K> cut(const Team &team, uint32_t count, uint32_t end, uint32_t k,
                    uint32_t max_entries, Window<K> &keys, Each each) {
    const auto done = [&](auto window) { return window.below + window.inside <= max_entries; };
    const auto each_key = [&](auto f) { each([&](Entry<K> entry) { f(entry.key); }); };
    keys = narrow(team, keys.inside ? keys : whole_window<K>(team, count, each_key), k - 1, done,
                  each_key);
    if (done(keys))
        return {~0U, keys.high};
    const auto each_tie = [&](auto f) {
        each([&](Entry<K> entry) {
            if (entry.key == keys.low)
                f(entry.position);
        });
    };
    const Window<uint32_t> ties = {0, end - 1, keys.below, keys.inside};
    return {narrow(team, ties, k - 1, done, each_tie).high, keys.low};
}

template <class K, class Each>
DEVICE Entry<K> cut(const Team &team, uint32_t count, uint32_t end, uint32_t k,
                    uint32_t max_entries, Each each) {
    Window<K> keys = {};
    return cut(team, count, end, k, max_entries, keys, each);
}
