/* The best k of a row that 1 to 32 adjacent lanes hold in registers.
 *
 * Each lane sorts its own few into a queue in shared memory. Then each round takes the least of the
 * queues' heads, and the lane that had it reads its next.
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
    for (int step = 0; step < WARP_LOG2; step++)
        if (lanes > 1U << step)
            value = combine(value, from_lane_xor(value, 1U << step));
    return value;
}

template <class T> DEVICE T least_across(T value, unsigned lanes) {
    if constexpr (std::is_integral_v<T>)
        if (lanes == WARP)
            return warp_least(value);
    return across_lanes(value, lanes, [](T a, T b) { return lesser(a, b); });
}

/* A block's shared memory for its tournaments. */
template <int N> struct Arena {
    uint32_t queues[N + 1][WARP_THREADS];
    __align__(16) uint16_t positions[WARP_THREADS * N];

    /* Of this thread's row. */
    DEVICE uint16_t *chosen(unsigned lanes) {
        return positions + (threadIdx.x & -lanes) * N;
    }
};

/* Returns the least difference, as an exclusive or, between a winner and the next. */
template <unsigned LANES, int N>
DEVICE uint32_t play_rounds(uint32_t head, int k, Arena<N> &arena) {
    const uint32_t *next = &arena.queues[0][threadIdx.x];
    uint16_t *chosen = arena.chosen(LANES);
    uint32_t best = least_across(head, LANES), closest = ~0U;
#pragma unroll 2
    for (int round = 0; round < k; round++) {
        if (threadIdx.x % LANES == 0)
            chosen[round] = static_cast<uint16_t>(best % (LANES * N));
        if (head == best) {
            head = *next;
            next += WARP_THREADS;
        }
        const uint32_t last = best;
        best = least_across(head, LANES);
        closest = lesser(closest, last ^ best);
    }
    return closest;
}

template <class K, int N>
DEVICE void play_exactly(const K (&keys)[N], unsigned lanes, int k, uint16_t *chosen) {
    const unsigned first = (threadIdx.x & (lanes - 1)) * N;
    uint32_t taken = 0;
#pragma unroll 1
    for (int round = 0; round < k; round++) {
        Entry<K> own = Entry<K>::last();
#pragma unroll
        for (int i = N - 1; i >= 0; i--)
            if (!(taken & 1U << i) && keys[i] <= own.key)
                own = {first + i, keys[i]};
        const uint32_t position = least_across(own, lanes).position;
        if (first == 0)
            chosen[round] = static_cast<uint16_t>(position);
        if (position == own.position)
            taken |= 1U << (position - first);
    }
}

/* Lane l of the row holds positions l * N and up, with keys of all ones for padding. The positions
 * of the best k end up in the arena, visible to the warp. */
template <int W, int N>
DEVICE void tournament(const Key<W> (&keys)[N], unsigned lanes, int k, Arena<N> &arena) {
    const uint32_t positions = lanes * N, first = (threadIdx.x & (lanes - 1)) * N;
    uint32_t words[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        const uint32_t high = W == 8 ? uint64_t{keys[i]} >> 32 : keys[i] << (W < 4 ? 16 : 0);
        words[i] = (W < 4 ? high : high & -positions) + first + i;
    }
    sort_own(words);
#pragma unroll
    for (int i = 0; i < N; i++)
        arena.queues[i][threadIdx.x] = i + 1 < N ? words[i + 1] : ~0U;
    uint32_t closest;
    switch (lanes) {
    case 1: closest = play_rounds<1>(words[0], k, arena); break;
    case 2: closest = play_rounds<2>(words[0], k, arena); break;
    case 4: closest = play_rounds<4>(words[0], k, arena); break;
    case 8: closest = play_rounds<8>(words[0], k, arena); break;
    case 16: closest = play_rounds<16>(words[0], k, arena); break;
    default: closest = play_rounds<WARP>(words[0], k, arena);
    }
    if (W >= 4 && __any_sync(ALL_LANES, closest < positions))
        play_exactly(keys, lanes, k, arena.chosen(lanes));
    __syncwarp();
}
