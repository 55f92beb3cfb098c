/* Ends a topk that need not be sorted.
 *
 * Its list was filled through an atomic, so its order differs from run to run. To give the same
 * result every time, the best k are put in the order of their positions. That takes no comparisons:
 * each marks its position in a bitmap, and counts the marks before it. */
#pragma once

#include "cut.cuh"

/* Replaces each of the team's bins by the sum of those before it. One warp does that. */
DEVICE void scan_bins(uint32_t *bins) {
    constexpr int SHARE = BINS / WARP;
    auto &own = reinterpret_cast<Packed<4, 4 * SHARE> *>(bins)[threadIdx.x % WARP];
    auto counts = own;
    uint32_t sum = 0;
    EACH (i, SHARE)
        sum += counts[i];
    uint32_t before = warp_running_sum(sum) - sum;
    counts.map([&before](uint32_t count) { return (before += count) - count; });
    own = counts;
}

/* Puts the best `k` of the entries in `to`. Their positions are below `end`, and `marks` is zeros,
 * with `words` words for each of the team's bins. `keys` is as in `cut`. */
template <class K>
DEVICE void keep_by_position(const Team &team, const Entry<K> *from, uint32_t count, uint32_t end,
                             uint32_t k, Window<K> keys, uint32_t *marks, uint32_t words,
                             Entry<K> *to) {
    const auto each = [&](auto f) {
        for (uint32_t i = team.rank; i < count; i += team.size)
            f(from[i]);
    };
    const Entry<K> bound =
        count > k ? cut<K>(team, count, end, k, k, keys, each) : Entry<K>::last();
    each([&](Entry<K> entry) {
        if (!(bound < entry))
            atomicOr(&marks[entry.position / 32], 1U << entry.position % 32);
    });
    team.sync();
    const auto marks_in = [marks](uint32_t first, uint32_t last) {
        uint32_t sum = 0;
        for (uint32_t word = first; word < last; word++)
            sum += __popc(marks[word]);
        return sum;
    };
    for (uint32_t bin = team.rank; bin < BINS; bin += team.size)
        team.bins[bin] = marks_in(bin * words, (bin + 1) * words);
    team.sync();
    if (team.rank < WARP)
        scan_bins(team.bins);
    team.sync();
    each([&](Entry<K> entry) {
        const uint32_t word = entry.position / 32, bin = word / words;
        if (!(bound < entry))
            to[team.bins[bin] + marks_in(bin * words, word) +
               __popc(marks[word] & ((1U << entry.position % 32) - 1))] = entry;
    });
    team.sync();
}
