/* A row, or a level of keys above it, read 16 bytes at a time.
 *
 * Positions count from the last 16-byte boundary before the row, so the row starts at `lead`. A
 * vector that sticks out at either end repeats the nearest element, which changes no least key. */
#pragma once

#include "tournament.cuh"

template <int W>
DEVICE Packed<W> load_by_element(const char *at, int64_t step, uint32_t first,
                                                  uint32_t lead, uint32_t end) {
    Packed<W> vector = {};
#pragma unroll
    for (int i = 0; i < vector.COUNT; i++) {
        const uint32_t position = lesser(greater(first + i, lead), end - 1);
        vector.words[i / vector.PER_WORD] |= Key<W>{load<W>(at + position * step)}
                                             << i % vector.PER_WORD * 8 * W;
    }
    return vector;
}

template <int W> struct Line {
    static constexpr uint32_t COUNT = Packed<W>::COUNT;
    static constexpr uint32_t COUNT_LOG2 = W == 1 ? 4 : W == 2 ? 3 : W == 4 ? 2 : 1;
    const char *at;
    int64_t step;
    uint32_t lead, end;
    struct order order;

    DEVICE Line(const rows &rows, const Row &row)
        : at(row.at[OPDOCK_ROW_X]), step(rows.step[OPDOCK_ROW_X]), order(rows.order) {
        lead = step == W ? reinterpret_cast<uintptr_t>(at) % VECTOR_BYTES / W : 0;
        at -= lead * W;
        end = lead + static_cast<uint32_t>(rows.length);
    }

    DEVICE Line level(const block_work &work, uint32_t number, int64_t row) const {
        Line line = *this;
        if (number) {
            line.at = work.levels[number].keys + row * work.levels[number].pitch;
            line.step = W;
            line.lead = 0;
            line.end = ((end - 1) >> work.levels[number].scale_log2) + 1;
            line.order = {0, AS_INTEGER};
        }
        return line;
    }

    DEVICE uint32_t vectors() const {
        return (end + COUNT - 1) / COUNT;
    }

    DEVICE Packed<W> elements(uint32_t vector) const {
        if (step == W && vector * COUNT >= lead && vector < end / COUNT)
            return reinterpret_cast<const Packed<W> *>(at)[vector];
        return load_by_element<W>(at, step, vector * COUNT, lead, end);
    }

    /* Whole warps call `use(vector, keys)` for the vectors from each thread's `first` on, `stride`
     * apart, and for a few past the end. */
    template <class Use> DEVICE void sweep(uint32_t first, uint32_t stride, Use use) const {
        const uint32_t lane = threadIdx.x % WARP;
#pragma unroll 1
        for (; first - lane < vectors(); first += SUMMARY_LOADS * stride) {
            const uint32_t last = first - lane + (SUMMARY_LOADS - 1) * stride + WARP - 1;
            if (step == W && last < end / COUNT && (first - lane) * COUNT >= lead) {
                Packed<W> loaded[SUMMARY_LOADS];
#pragma unroll
                for (int i = 0; i < SUMMARY_LOADS; i++)
                    loaded[i] = reinterpret_cast<const Packed<W> *>(at)[first + i * stride];
#pragma unroll
                for (int i = 0; i < SUMMARY_LOADS; i++)
                    use(first + i * stride, loaded[i].keys(order));
            } else {
                Packed<W> loaded[SUMMARY_LOADS];
#pragma unroll
                for (int i = 0; i < SUMMARY_LOADS; i++)
                    if (first - lane + i * stride < vectors())
                        loaded[i] = elements(lesser(first + i * stride, vectors() - 1));
#pragma unroll
                for (int i = 0; i < SUMMARY_LOADS; i++)
                    if (first - lane + i * stride < vectors())
                        use(first + i * stride, loaded[i].keys(order));
            }
        }
    }

    /* Writes the keys themselves. */
    DEVICE void copy_keys(uint32_t first, uint32_t stride, Word<W> *to) const {
        sweep(first, stride, [&](uint32_t vector, Packed<W> keys) {
            if (vector < vectors())
                reinterpret_cast<Packed<W> *>(to)[vector] = keys;
        });
    }

    /* Writes the least key of each group. */
    DEVICE void summarise(uint32_t first, uint32_t stride, uint32_t group_log2, Word<W> *to) const {
        const uint32_t lanes_log2 = group_log2 - COUNT_LOG2;
        sweep(first, stride, [&](uint32_t vector, Packed<W> keys) {
            const Key<W> least = least_across(keys.least(), 1U << lanes_log2);
            if (vector < vectors() && !(vector & ((1U << lanes_log2) - 1)))
                to[vector >> lanes_log2] = static_cast<Word<W>>(least);
        });
    }
};
