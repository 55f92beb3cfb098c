/* The best k of a row that 1 to 32 adjacent lanes hold in registers.
 *
 * Each lane sorts its own few. Then each round takes the least of the lanes' first entries, and the
 * lane that had it moves its others up.
 *
 * This is fastest where an entry is one word. Keys of 16 bits fit in one with their position. Wider
 * keys first try with their low bits replaced by it, which gives the right answer unless two of the
 * first k + 1 then look equal. Only then does the warp go again, with whole entries. */
#pragma once

#include "keys.cuh"

template <class T> DEVICE void put_in_order(T &first, T &second) {
    const T least = lesser(first, second);
    second = greater(first, second);
    first = least;
}

template <class K> DEVICE void put_in_order(Entry<K> &first, Entry<K> &second) {
    const bool swap = second < first;
    const Entry<K> least = swap ? second : first;
    second = swap ? first : second;
    first = least;
}

/* Batcher's odd-even merge sort. */
template <class T, int N, int RUN = 1, int GAP = 1> DEVICE void sort_own(T (&own)[N]) {
#pragma unroll
    for (int i = GAP % RUN; i + GAP < N; i++)
        if ((i - GAP % RUN) / GAP % 2 == 0 && i / (2 * RUN) == (i + GAP) / (2 * RUN))
            put_in_order(own[i], own[i + GAP]);
    if constexpr (GAP > 1)
        sort_own<T, N, RUN, GAP / 2>(own);
    else if constexpr (2 * RUN < N)
        sort_own<T, N, 2 * RUN, 2 * RUN>(own);
}

template <class T> DEVICE T from_lane_xor(T value, unsigned mask) {
    return __shfl_xor_sync(ALL_LANES, value, mask);
}

template <class K> DEVICE Entry<K> from_lane_xor(Entry<K> entry, unsigned mask) {
    return {from_lane_xor(entry.position, mask), from_lane_xor(entry.key, mask)};
}

/* Every lane of each run of `lanes` gets the result. */
template <class T, class F> DEVICE T across_lanes(T value, unsigned lanes, F combine) {
#pragma unroll
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        if (distance >= lanes)
            break;
        value = combine(value, from_lane_xor(value, distance));
    }
    return value;
}

template <class T> DEVICE T least_across(T value, unsigned lanes) {
    if constexpr (std::is_integral_v<T>)
        if (lanes == WARP)
            return warp_least(value);
    return across_lanes(value, lanes, [](T a, T b) { return lesser(a, b); });
}

template <class T, int N> DEVICE void pop_if(bool won, T (&own)[N], T last) {
    if (won) {
#pragma unroll
        for (int i = 0; i < N; i++)
            own[i] = i + 1 < N ? own[i + 1] : last;
    }
}

/* Lane l of the row holds positions l * N and up, with keys of all ones for padding. Writes the
 * positions of the best k to `chosen`, and leaves them visible to the warp. */
template <int W, int N>
DEVICE void tournament(const Key<W> (&keys)[N], unsigned lanes, int k, uint16_t *chosen) {
    constexpr uint32_t POSITIONS = WARP * N;
    const unsigned lane = threadIdx.x & (lanes - 1);
    uint32_t words[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        const uint32_t high = W == 8 ? uint64_t{keys[i]} >> 32 : keys[i] << (W < 4 ? 16 : 0);
        words[i] = (high & -POSITIONS) | (lane * N + i);
    }
    sort_own(words);
    uint32_t best = least_across(words[0], lanes);
    uint32_t closest = ~0U;
#pragma unroll 1
    for (int round = 0; round < k; round++) {
        if (lane == 0)
            chosen[round] = best % POSITIONS;
        pop_if(words[0] == best, words, ~0U);
        const uint32_t next = least_across(words[0], lanes);
        closest = lesser(closest, next ^ best);
        best = next;
    }
    if (W >= 4 && __any_sync(ALL_LANES, closest < POSITIONS)) {
        Entry<Key<W>> entries[N];
#pragma unroll
        for (int i = 0; i < N; i++)
            entries[i] = {lane * N + i, keys[i]};
        sort_own(entries);
#pragma unroll 1
        for (int round = 0; round < k; round++) {
            const uint32_t position = least_across(entries[0], lanes).position;
            if (lane == 0)
                chosen[round] = static_cast<uint16_t>(position);
            pop_if(entries[0].position == position, entries, Entry<Key<W>>::last());
        }
    }
    __syncwarp();
}
