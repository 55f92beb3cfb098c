/* Sorts distinct entries in shared memory.
 *
 * A few find their places by counting. More are merged: a thread has a fixed stretch of the output,
 * searches for where that starts in the two runs, and merges it alone. The stretch is odd, so that
 * the threads' writes fall in different banks. */
#pragma once

#include "cut.cuh"

template <class E>
DEVICE void place_by_counting(const E *from, uint32_t first, uint32_t end, uint32_t i, E *to) {
    const E own = from[i];
    uint32_t place = first;
#pragma unroll 4
    for (uint32_t other = first; other < end; other++)
        place += from[other] < own;
    to[place] = own;
}

/* Writes places `first` to `last` of the merge of two runs, which lie at `left` to `middle` to
 * `end`. */
template <class E>
DEVICE void merge_stretch(const E *from, uint32_t left, uint32_t middle, uint32_t end,
                          uint32_t first, uint32_t last, E *to) {
    const uint32_t both = first + middle; /* the sum of the two runs' cursors */
    uint32_t low = both > left + end ? both - end : left, high = lesser(first, middle);
    while (low < high) {
        const uint32_t guess = (low + high) / 2;
        if (from[guess] < from[both - 1 - guess])
            low = guess + 1;
        else
            high = guess;
    }
    uint32_t i = low, j = both - low;
    E a = i < middle ? from[i] : E::last(), b = j < end ? from[j] : E::last();
    for (uint32_t place = first; place < last; place++) {
        const bool from_left = a < b;
        to[place] = from_left ? a : b;
        const uint32_t next = from_left ? ++i : ++j;
        const E entry = next < (from_left ? middle : end) ? from[next] : E::last();
        a = from_left ? entry : a;
        b = from_left ? b : entry;
    }
}

/* The result is in one of the two lists. */
template <class E> DEVICE const E *sort_entries(const Team &team, E *from, uint32_t count, E *to) {
    constexpr uint32_t FEW = 96, MANY = 1024;
    if (count <= greater(FEW, lesser(team.size, 2 * FEW))) {
        for (uint32_t i = team.rank; i < count; i += team.size)
            place_by_counting(from, 0, count, i, to);
        team.sync();
        return to;
    }
    const uint32_t stretch =
        greater((count + team.size - 1) / team.size, count > MANY ? 5U : 3U) | 1;
    const uint32_t first = team.rank * stretch, last = lesser(first + stretch, count);
    for (uint32_t i = first; i < last; i++)
        place_by_counting(from, first, last, i, to);
    team.sync();
    for (uint32_t threads = 1; threads * stretch < count; threads *= 2) { /* of a run */
        E *const sorted = to;
        to = from;
        from = sorted;
        const uint32_t left = (team.rank & -(2 * threads)) * stretch, run = threads * stretch;
        if (first < count)
            merge_stretch(from, left, lesser(left + run, count), lesser(left + 2 * run, count),
                          first, last, to);
        team.sync();
    }
    return to;
}
