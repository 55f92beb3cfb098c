/* Passes a thread's registers through shared memory, as opdock/sdk/layout.h plans it. */
#pragma once

#include "elements.cuh"
#include "planned.h"

template <int SIZE, int PACK, int READ> struct Moves;

/* In an ORDER, hexadecimal digit b says which bit of the old number bit b of the new one is. Digit
 * b of EXCHANGES is 0, or 1 more than the lane's bit that bit b of the register trades with. */
#define MOVES(size, pack, read, write_width, read_width, write_order, exchanges, keep_order)       \
    template <> struct Moves<size, pack, read> {                                                   \
        static constexpr int WRITE_WIDTH = write_width, READ_WIDTH = read_width;                   \
        static constexpr uint32_t WRITE_ORDER = write_order, KEEP_ORDER = keep_order;              \
        static constexpr uint32_t EXCHANGES = exchanges;                                           \
    };
PLANNED_MOVES(MOVES)
#undef MOVES

/* The XOR of the terms whose bits are set in `number`. */
template <int BITS> DEVICE uint32_t combined(const uint32_t (&terms)[BITS], uint32_t number) {
    uint32_t sum = 0;
#pragma unroll
    for (int bit = 0; bit < BITS; bit++)
        if (number >> bit & 1)
            sum ^= terms[bit];
    return sum;
}

/* So many elements of SIZE bytes. Every index is a constant once the loops are unrolled. */
template <int SIZE, int COUNT> struct Held {
    static constexpr int WORDS = SIZE * COUNT / 4;
    uint32_t words[WORDS];

    /* Element i of the result is element from(i) of this. */
    template <class From> DEVICE Held picked(From from) const {
        Held result;
#pragma unroll
        for (int w = 0; w < WORDS; w++) {
            auto byte = [&](int i) { return from((4 * w + i) / SIZE) * SIZE + (4 * w + i) % SIZE; };
            auto pair = [&](int i) {
                return __byte_perm(words[byte(i) / 4], words[byte(i + 1) / 4],
                                   byte(i) % 4 | (4 + byte(i + 1) % 4) << 4);
            };
            if constexpr (SIZE >= 4)
                result.words[w] = words[byte(0) / 4];
            else if constexpr (SIZE == 2)
                result.words[w] = __byte_perm(words[byte(0) / 4], words[byte(2) / 4],
                                              0x5410 + byte(0) % 4 * 0x11 + byte(2) % 4 * 0x1100);
            else
                result.words[w] = __byte_perm(pair(0), pair(2), 0x5410);
        }
        return result;
    }

    template <uint32_t ORDER> DEVICE Held renumbered() const {
        return picked([](int index) {
            int old = 0;
#pragma unroll
            for (int bit = 0; bit < TILE_REGISTER_BITS; bit++)
                old |= (index >> bit & 1) << (ORDER >> 4 * bit & 15);
            return old;
        });
    }

    /* With the register's bit on top, a lane gives away one half of its words. */
    template <int BIT> DEVICE void exchange(int lane_bit) {
        auto swapped = [](int index) {
            const bool differ = (index >> BIT & 1) != index / (COUNT / 2);
            return differ ? index ^ (1 << BIT | COUNT / 2) : index;
        };
        Held halves = picked(swapped);
        const bool upper = threadIdx.x >> lane_bit & 1;
#pragma unroll
        for (int w = 0; w < WORDS / 2; w++) {
            uint32_t &low = halves.words[w];
            uint32_t &high = halves.words[WORDS / 2 + w];
            const uint32_t got = __shfl_xor_sync(~0U, upper ? low : high, 1 << lane_bit);
            low = upper ? got : low;
            high = upper ? high : got;
        }
        *this = halves.picked(swapped);
    }

    template <uint32_t EXCHANGES, int BIT = 0> DEVICE void exchange_all() {
        if constexpr (EXCHANGES & 15)
            exchange<BIT>((EXCHANGES & 15) - 1);
        if constexpr (EXCHANGES >> 4)
            exchange_all<(EXCHANGES >> 4), BIT + 1>();
    }

    /* The `index`th vector of WIDTH elements. One narrower than a word is set in ascending order.
     */
    template <int WIDTH> DEVICE Registers<WIDTH * SIZE> vector(int index) const {
        constexpr int BYTES = WIDTH * SIZE;
        Registers<BYTES> result;
#pragma unroll
        for (int w = 0; w < (BYTES + 3) / 4; w++)
            result.words.at[w] = words[index * BYTES / 4 + w] >> 8 * (index * BYTES % 4);
        return result;
    }

    template <int WIDTH> DEVICE void load(int index, const char *from) {
        constexpr int BYTES = WIDTH * SIZE;
        Registers<BYTES> loaded;
        loaded.load(from);
#pragma unroll
        for (int w = 0; w < (BYTES + 3) / 4; w++) {
            uint32_t &word = words[index * BYTES / 4 + w];
            const int shift = 8 * (index * BYTES % 4);
            word = shift ? word | loaded.words.at[w] << shift : loaded.words.at[w];
        }
    }

    template <class Plan> DEVICE void write(char *shared, const tile_offsets &offsets) const {
        constexpr int WIDTH = Plan::WRITE_WIDTH;
        static_assert(WIDTH * SIZE >= 4);
        const Held ordered = renumbered<Plan::WRITE_ORDER>();
        const uint32_t own = combined(offsets.thread, threadIdx.x) & 0xffff;
#pragma unroll
        for (int i = 0; i < COUNT / WIDTH; i++)
            *reinterpret_cast<Bits<WIDTH * SIZE> *>(shared + (own ^ combined(offsets.write, i))) =
                ordered.template vector<WIDTH>(i).words;
    }

    template <class Plan> DEVICE void read(const char *shared, const tile_offsets &offsets) {
        constexpr int WIDTH = Plan::READ_WIDTH;
        const uint32_t own = combined(offsets.thread, threadIdx.x) >> 16;
#pragma unroll
        for (int i = 0; i < COUNT / WIDTH; i++)
            load<WIDTH>(i, shared + (own ^ combined(offsets.read, i)));
        exchange_all<Plan::EXCHANGES>();
        *this = renumbered<Plan::KEEP_ORDER>();
    }
};
