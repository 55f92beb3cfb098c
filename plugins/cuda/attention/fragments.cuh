/* Tiles of 16-bit elements in shared memory, and the parts of them that a warp holds.
 *
 * A tile is lines of elements, cut into panels 128 bytes wide. Within a panel's line, chunk c of 16
 * bytes lies at c ^ (line % 8), so that eight lines of one chunk fill the banks. TMA writes this
 * order, and wgmma reads it.
 *
 * A warp holds strips of 16 rows. Of each 8 columns, a thread has two adjacent ones in each of two
 * rows that are 8 apart; four adjacent lanes, a quad, share those rows. */
#pragma once

#include "rows.cuh"

#define LIKELY(condition) __builtin_expect(condition, true)

constexpr int STRIP = 16; /* rows of a strip, and the depth of one product */
constexpr int CHUNK = 8;  /* elements */
constexpr int PANEL = 64; /* elements */
constexpr int LINE_BYTES = 2 * PANEL;

template <int COLUMNS> using Strip = float[COLUMNS / CHUNK][4];
/* The same as the left operand of products. */
template <int COLUMNS> using Operand = uint32_t[COLUMNS / STRIP][4];

DEVICE int lane() {
    return threadIdx.x % 32;
}

/* Of a strip; `half` is 0 or 1. */
DEVICE int own_row(int half) {
    return lane() / 4 + 8 * half;
}

DEVICE int own_column() {
    return lane() % 4 * 2;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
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

DEVICE void copy_whole_chunk(uint32_t to, const char *from) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(to), "l"(from)
                 : "memory");
}

/* Copies the first `bytes` of a chunk, and reads no more; the rest becomes zeros. */
DEVICE void copy_chunk(uint32_t to, const char *from, int bytes) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(bytes)
                 : "memory");
}

/* The same through L1, for what many threads read. */
DEVICE void copy_cached_chunk(uint32_t to, const char *from, int bytes) {
    asm volatile("cp.async.ca.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(bytes)
                 : "memory");
}

DEVICE void close_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for this thread's groups of copies, but for the latest few. */
template <int BUT> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(BUT) : "memory");
}

template <class T> DEVICE uint32_t pack_pair(float low, float high) {
    uint32_t pair;
    if constexpr (std::is_same_v<T, __half>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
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
