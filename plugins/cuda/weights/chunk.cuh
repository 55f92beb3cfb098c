/* A chunk of quantised values, 16 rows by 64 along K, and the part of it that a lane holds.
 *
 * Lane 4g + t has rows g and g + 8, from k = 16t to 16t + 15, so one group's factors serve all that
 * it has of a row. Those are 16 pairs of neighbours. Pairs 4s to 4s + 3 are its left operand of a
 * product on the tensor cores. That permutes K, which does no harm if x is permuted alike: the lane
 * then reads 16 adjacent elements of x, too.
 *
 * A pair lies at the same place in both halves of a word, so a shift and a mask leave it ready for
 * arithmetic on two 16-bit floats. A chunk has 16 bytes for each lane, and then the rest of each
 * lane's words. With 5 or 6 bits, the first hold the low 4 bits, and the rest the others. */
#pragma once

#include "format.h"
#include "fp8.cuh"

constexpr int PAIRS = 16, LANE_DEPTH = 16;

/* Where a pair lies among the lane's values. */
DEVICE int pair_row(int pair) {
    return pair % 2 * 8;
}

DEVICE int pair_column(int pair) {
    return pair / 2 * 2;
}

/* Of a row among a record's scales, or among its offsets. */
DEVICE int factor_index(int row) {
    return row % 8 * 2 + row / 8;
}

template <class T>
using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <class T> DEVICE Pair<T> pair_of(uint32_t bits) {
    return from_bits<Pair<T>>(bits);
}

template <class Halves> DEVICE uint32_t bits_of(Halves pair) {
    uint32_t bits;
    memcpy(&bits, &pair, sizeof bits);
    return bits;
}

constexpr uint32_t BOTH = 0x10001; /* times a number, gives it in both halves of a word */

template <coding CODING> struct Chunk {
    static constexpr int BITS = CODING >= BITS_8 ? 8 : 4 + CODING - BITS_4;
    static constexpr int LOW_BITS = BITS == 8 ? 8 : 4, HIGH_BITS = BITS - LOW_BITS;
    static constexpr int BYTES = CHUNK_BYTES_PER_BIT * BITS;
    using First = Pack<uint32_t, 4>;
    using Rest = Pack<uint32_t, BITS == 4 ? 1 : BITS - 4>;

    uint32_t words[BITS];

    DEVICE void load(const char *chunk, int lane) {
        const auto first = load_at<First>(chunk + lane * sizeof(First));
        memcpy(words, &first, sizeof first);
        if constexpr (BITS > 4) {
            const auto rest = load_at<Rest>(chunk + 32 * sizeof(First) + lane * sizeof(Rest));
            memcpy(words + 4, &rest, sizeof rest);
        }
    }

    DEVICE void store(char *chunk, int lane) const {
        store_at(chunk + lane * sizeof(First), First{{words[0], words[1], words[2], words[3]}});
        if constexpr (BITS > 4) {
            Rest rest;
            memcpy(&rest, words + 4, sizeof rest);
            store_at(chunk + 32 * sizeof(First) + lane * sizeof(Rest), rest);
        }
    }

    /* Adds a pair of bytes, one in each half of `bytes`, to words that started as zeros. */
    DEVICE void put(int pair, uint32_t bytes) {
        words[pair * LOW_BITS / 16] |= (bytes & BOTH * ((1 << LOW_BITS) - 1))
                                       << pair * LOW_BITS % 16;
        if constexpr (HIGH_BITS > 0)
            words[4 + pair * HIGH_BITS / 16] |= (bytes >> 4 & BOTH * ((1 << HIGH_BITS) - 1))
                                                << pair * HIGH_BITS % 16;
    }

    /* Gives the pair's bits, XOR `onto`. */
    DEVICE uint32_t take(int pair, uint32_t onto) const {
        onto ^= words[pair * LOW_BITS / 16] >> pair * LOW_BITS % 16 & BOTH * ((1 << LOW_BITS) - 1);
        if constexpr (HIGH_BITS > 0) {
            const uint32_t word = words[4 + pair * HIGH_BITS / 16];
            const int shift = pair * HIGH_BITS % 16 - 4;
            onto ^=
                (shift < 0 ? word << -shift : word >> shift) & BOTH * (((1 << HIGH_BITS) - 1) << 4);
        }
        return onto;
    }

    /* What, XORed onto a pair of integers, makes them unsigned, and greater by as much. */
    static DEVICE uint32_t bias_for(opdock_type value) {
        return value == OPDOCK_I8 ? BOTH << (BITS - 1) : 0;
    }

    /* The pair's values, exactly. */
    DEVICE __half2 values(int pair, uint32_t bias) const {
        if constexpr (CODING == E4M3 || CODING == E5M2) {
            const uint32_t bytes = __byte_perm(words[pair / 2], 0, pair % 2 ? 0x31 : 0x20);
            return __nv_cvt_fp8x2_to_halfraw2(bytes, CODING == E4M3 ? __NV_E4M3 : __NV_E5M2);
        } else { /* the last place of 1024 is worth 1 */
            const uint32_t zero = BOTH * 0x6400 | bias;
            return __hsub2(pair_of<__half>(take(pair, zero)), pair_of<__half>(zero));
        }
    }

    /* The pair's biased integers as they are. As bf16, a byte n is n * 2^-133, so they need no
     * conversion. To save a shift, row g + 8 of 4 bits stays 2^HIGH_ROW_SHIFT times as large. */
    static constexpr int HIGH_ROW_SHIFT = BITS == 4 ? 4 : 0;
    DEVICE __nv_bfloat162 subnormals(int pair, uint32_t bias) const {
        if (BITS == 4 && pair % 2)
            return pair_of<__nv_bfloat16>((words[pair / 4] >> pair % 4 / 2 * 8 & BOTH * 0xf0) ^
                                          bias << 4);
        return pair_of<__nv_bfloat16>(take(pair, bias));
    }
};

/* Calls `choose` with the coding as a type, whose `value` is a constant. */
template <class Choose> auto with_chunk_coding(coding which, Choose choose) {
    switch (which) {
    case BITS_4: return choose(std::integral_constant<coding, BITS_4>{});
    case BITS_5: return choose(std::integral_constant<coding, BITS_5>{});
    case BITS_6: return choose(std::integral_constant<coding, BITS_6>{});
    case BITS_8: return choose(std::integral_constant<coding, BITS_8>{});
    case E4M3: return choose(std::integral_constant<coding, E4M3>{});
    default: return choose(std::integral_constant<coding, E5M2>{});
    }
}
