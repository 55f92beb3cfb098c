/* The best k of a row that 1 to 32 adjacent lanes hold in registers.
 *
 * Each lane sorts its own few into a queue in shared memory. Then each round takes the least of the
 * queues' heads, and the lane that had it reads its next.
 *
 * Keys of up to 16 bits share a word with their position. Wider keys go without: a tie between
 * lanes goes to the lower, and each winner is afterwards looked up among its lane's unsorted keys.
 */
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

template <class T> DEVICE T min_across(T value, unsigned lanes) {
    if constexpr (std::is_integral_v<T>)
        if (lanes == WARP)
            return warp_min(value);
    return across_lanes(value, lanes, [](T a, T b) { return lesser(a, b); });
}

/* A block's shared memory for its tournaments. A thread's column of `queues` is in one bank. */
template <int W, int N> struct Arena {
    using Vector = Packed<sizeof(Key<W>)>;
    static constexpr bool WORDS = W <= 2; /* that hold a key and its position */
    Key<W> queues[N + 1][WARP_THREADS];
    Vector unsorted[WORDS ? 1 : N / Vector::COUNT][WORDS ? 1 : WARP_THREADS];
    uint16_t positions[WARP_THREADS * N];

    /* Of this thread's row. */
    DEVICE uint16_t *chosen(unsigned lanes) {
        return positions + (threadIdx.x & -lanes) * N;
    }

    /* Notes each winner: its position if it has one, and else where in the queues it is. */
    template <unsigned LANES> DEVICE void play(Key<W> head, int k) {
        const Key<W> *all = &queues[0][0];
        const uint32_t lower_lanes =
            (1U << threadIdx.x % WARP) - (1U << (threadIdx.x % WARP & -LANES));
        uint32_t at = threadIdx.x;
        uint16_t *winners = chosen(LANES);
#pragma unroll 2
        for (int round = 0; round < k; round++) {
            /* A spent queue shows the last key, which a real element may have too. */
            const Key<W> best = min_across(head, LANES);
            bool won = head == best && (WORDS || at < N * WARP_THREADS);
            if constexpr (!WORDS && LANES > 1)
                won &= !(__ballot_sync(ALL_LANES, won) & lower_lanes);
            if (won) {
                winners[round] = static_cast<uint16_t>(WORDS ? head : at);
                at += WARP_THREADS;
                head = all[at];
            }
        }
    }

    /* Equal keys leave a queue in the order of their positions. */
    DEVICE uint32_t position_of(uint32_t at, unsigned lanes) const {
        const Key<W> *all = &queues[0][0], key = all[at];
        const uint32_t thread = at % WARP_THREADS;
        uint32_t matches = 0;
#pragma unroll
        for (int v = 0; v < N / Vector::COUNT; v++) {
            const Vector keys = unsorted[v][thread];
#pragma unroll
            for (int i = 0; i < Vector::COUNT; i++)
                if (keys[i] == key)
                    matches |= 1U << (v * Vector::COUNT + i);
        }
        for (; at >= WARP_THREADS && all[at - WARP_THREADS] == key; at -= WARP_THREADS)
            matches &= matches - 1;
        return (thread & (lanes - 1)) * N + __ffs(static_cast<int>(matches)) - 1;
    }
};

/* Lane l of the row holds positions l * N and up, with keys of all ones for padding. Afterwards
 * `chosen` has the positions of the best k, and lane l may read places l, l + lanes and so on. */
template <int W, int N>
DEVICE void tournament(Key<W> (&keys)[N], unsigned lanes, int k, Arena<W, N> &arena) {
    using Vector = typename Arena<W, N>::Vector;
    const uint32_t lane = threadIdx.x & (lanes - 1);
    if constexpr (Arena<W, N>::WORDS) {
#pragma unroll
        for (int i = 0; i < N; i++)
            keys[i] = (keys[i] << 16) + lane * N + i;
    } else {
#pragma unroll
        for (int v = 0; v < N / Vector::COUNT; v++) {
            Vector vector;
#pragma unroll
            for (int i = 0; i < Vector::COUNT; i++)
                vector.words[i] = keys[v * Vector::COUNT + i];
            arena.unsorted[v][threadIdx.x] = vector;
        }
    }
    sort_own(keys);
#pragma unroll
    for (int i = 0; i <= N; i++)
        arena.queues[i][threadIdx.x] = i < N ? keys[i] : ~Key<W>{0};
    switch (lanes) {
    case 1: arena.template play<1>(keys[0], k); break;
    case 2: arena.template play<2>(keys[0], k); break;
    case 4: arena.template play<4>(keys[0], k); break;
    case 8: arena.template play<8>(keys[0], k); break;
    case 16: arena.template play<16>(keys[0], k); break;
    default: arena.template play<WARP>(keys[0], k);
    }
    __syncwarp();
    if constexpr (!Arena<W, N>::WORDS) {
        uint16_t *chosen = arena.chosen(lanes);
#pragma unroll 1
        for (int place = lane; place < k; place += lanes)
            chosen[place] = static_cast<uint16_t>(arena.position_of(chosen[place], lanes));
    }
}
