/* Tiles of 16-bit elements in shared memory, and the parts of them that a warp holds.
 *
 * A tile is lines of elements, cut into panels 128 bytes wide. Within a panel's line, chunk c of 16
 * bytes lies at c ^ (line % 8), so that eight lines of one chunk fill the banks. TMA writes this
 * order, and wgmma reads it.
 *
 * A warp holds strips of 16 rows. Of each 8 columns, a thread has two adjacent ones in each of two
 * rows that are 8 apart; four adjacent lanes, a quad, share those rows. */
#pragma once

#include "instructions.cuh"
#include "rows.cuh"

#define LIKELY(condition) __builtin_expect(condition, true)

constexpr int STRIP = 16; /* rows of a strip, and the depth of one product */
constexpr int CHUNK = 8;  /* elements */
constexpr int PANEL = 64; /* elements */
constexpr int LINE_BYTES = 2 * PANEL;

template <int COLUMNS> using Strip = float[COLUMNS / CHUNK][4];
/* The same as the left operand of products. */
template <int COLUMNS> using Operand = uint32_t[COLUMNS / STRIP][4];

/* Of a strip; `half` is 0 or 1. */
DEVICE int own_row(int half) {
    return lane() / 4 + 8 * half;
}

DEVICE int own_column() {
    return lane() % 4 * 2;
}

template <int LINES> DEVICE uint32_t chunk_offset(uint32_t line, uint32_t chunk) {
    return (chunk / 8 * LINES + line) * LINE_BYTES + (chunk ^ line) % 8 * 16;
}

/* Where a lane points, to move the square of 16 lines by 16 elements that is `down` and `across`
 * in a tile. Its four quarters go down first, or across first. */
template <int LINES, bool DOWN_FIRST> DEVICE uint32_t square_offset(int down, int across) {
    const int first = lane() / 8 % 2;
    const int second = lane() / 16;
    const uint32_t own = chunk_offset<LINES>(lane() % 8 + 8 * (DOWN_FIRST ? first : second),
                                             DOWN_FIRST ? second : first);
    return (own ^ across % 4 * 32) + (across / 4 * LINES + down * STRIP) * LINE_BYTES;
}

DEVICE void load_square(uint32_t (&to)[4], uint32_t at) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(at)
                 : "memory");
}

DEVICE void load_square_turned(uint32_t (&to)[4], uint32_t at) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(at)
                 : "memory");
}

/* A sum of zeros stays all zero bits until it meets a pair that is not finite. */
template <class T> DEVICE uint32_t add_zero_times(uint32_t sum, uint32_t pair) {
    if constexpr (std::is_same_v<T, __half>)
        asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sum) : "r"(pair), "r"(0));
    else
        asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(sum) : "r"(pair), "r"(0));
    return sum;
}

template <class T, int COLUMNS> DEVICE void pack(Operand<COLUMNS> &to, const Strip<COLUMNS> &from) {
    EACH (j, COLUMNS / CHUNK)
        EACH (half, 2)
            to[j / 2][j % 2 * 2 + half] = pack_pair<T>(from[j][2 * half], from[j][2 * half + 1]);
}
