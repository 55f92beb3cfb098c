/* A row, or a level of keys above it, read 16 bytes at a time.
 *
 * Positions count from the last 16-byte boundary before the row, so the row starts at `lead`. A
 * vector that sticks out at either end repeats the nearest element, which changes no least key. */
#pragma once

#include "keys.cuh"

template <int W>
DEVICE Packed<W> load_by_element(const char *at, int64_t step, uint32_t first, uint32_t lead,
                                 uint32_t end) {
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
    static constexpr int LOADS = SUMMARY_LOADS;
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

    DEVICE Line level(const block_args &args, uint32_t number, int64_t row) const {
        Line line = *this;
        if (number) {
            line.at = args.levels[number].keys + row * args.levels[number].pitch;
            line.step = W;
            line.lead = 0;
            line.end = ((end - 1) >> args.levels[number].scale_log2) + 1;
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

    using Batch = Packed<W, LOADS * VECTOR_BYTES>;

    static DEVICE void put(Batch &batch, int number, const Packed<W> &vector) {
#pragma unroll
        for (int i = 0; i < vector.WORDS; i++)
            batch.words[number * vector.WORDS + i] = vector.words[i];
    }

    static DEVICE Packed<W> get(const Batch &batch, int number) {
        Packed<W> vector;
#pragma unroll
        for (int i = 0; i < vector.WORDS; i++)
            vector.words[i] = batch.words[number * vector.WORDS + i];
        return vector;
    }

    /* Whole warps call `use(first, keys)` with batches of the vectors from each thread's `first`
     * on, `stride` apart. Some lie past the end. */
    template <class Use> DEVICE void sweep(uint32_t first, uint32_t stride, Use use) const {
        const uint32_t lane = threadIdx.x % WARP;
#pragma unroll 1
        for (; first - lane < vectors(); first += LOADS * stride) {
            const uint32_t last = first - lane + (LOADS - 1) * stride + WARP - 1;
            Batch batch;
            if (step == W && last < end / COUNT && (first - lane) * COUNT >= lead) {
#pragma unroll
                for (int i = 0; i < LOADS; i++)
                    put(batch, i, reinterpret_cast<const Packed<W> *>(at)[first + i * stride]);
            } else {
#pragma unroll
                for (int i = 0; i < LOADS; i++)
                    put(batch, i,
                        first - lane + i * stride < vectors()
                            ? elements(lesser(first + i * stride, vectors() - 1))
                            : Packed<W>{});
            }
            use(first, batch.keys(order));
        }
    }

    /* Writes the keys themselves. */
    DEVICE void copy_keys(uint32_t start, uint32_t stride, Word<W> *to) const {
        sweep(start, stride, [&](uint32_t first, const Batch &keys) {
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                if (first + i * stride < vectors())
                    reinterpret_cast<Packed<W> *>(to)[first + i * stride] = get(keys, i);
        });
    }

    /* Writes the least key of each group. */
    DEVICE void summarise(uint32_t start, uint32_t stride, uint32_t group_log2, Word<W> *to) const {
        const uint32_t lanes_log2 = group_log2 - COUNT_LOG2, lanes = 1U << lanes_log2;
        sweep(start, stride, [&](uint32_t first, const Batch &keys) {
            Key<W> least[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                least[i] = get(keys, i).least();
#pragma unroll 1
            for (uint32_t distance = 1; distance < lanes; distance *= 2)
#pragma unroll
                for (int i = 0; i < LOADS; i++)
                    least[i] = lesser(least[i], __shfl_xor_sync(ALL_LANES, least[i], distance));
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                if (!(first & (lanes - 1)) && first + i * stride < vectors())
                    to[(first + i * stride) >> lanes_log2] = static_cast<Word<W>>(least[i]);
        });
    }
};
