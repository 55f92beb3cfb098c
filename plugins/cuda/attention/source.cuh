/* Fills tiles in shared memory without TMA. */
#pragma once

#include "fragments.cuh"

/* A chunk of which `count` elements exist, `step` bytes apart. */
DEVICE void gather_chunk(char *to, const char *from, int64_t step, int count) {
    uint32_t pairs[4] = {};
    EACH (i, CHUNK)
        if (i < count)
            pairs[i / 2] |= uint32_t{*reinterpret_cast<const uint16_t *>(from + i * step)}
                            << i % 2 * 16;
    *reinterpret_cast<uint4 *>(to) = {pairs[0], pairs[1], pairs[2], pairs[3]};
}

/* The same for adjacent elements that start anywhere, by the aligned words that hold them. */
DEVICE uint4 shifted_chunk(const char *from, int count) {
    const int skew = reinterpret_cast<uintptr_t>(from) & 2;
    const int end = count ? skew + 2 * count : 0;
    uint32_t words[5];
    EACH (i, 5) {
        const char *at = from - skew + 4 * i;
        words[i] = 4 * i + 4 <= end   ? *reinterpret_cast<const uint32_t *>(at)
                   : 4 * i + 2 == end ? *reinterpret_cast<const uint16_t *>(at)
                                      : 0;
    }
    EACH (i, 4)
        words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
    return {words[0], words[1], words[2], words[3]};
}

/* The part of a tensor that a tile is filled from. Zeros stand for what lies past its ends. */
struct Source {
    const char *start;
    int64_t line_step, element_step;
    int lines, elements;
    bool wide;

    template <int LINES, int WIDTH, int THREADS> DEVICE void fill(char *tile) const {
        constexpr int CHUNKS = WIDTH / CHUNK;
        constexpr int AT_ONCE = THREADS / CHUNKS;
        const int chunk = threadIdx.x % CHUNKS;
        const int first = threadIdx.x % THREADS / CHUNKS;
        const int count = min(max(elements - chunk * CHUNK, 0), CHUNK);
        const char *from = start + first * line_step;
        const auto each_chunk = [&](auto copy) {
            const uint32_t own = chunk_offset<LINES>(first, chunk);
            from += chunk * 16;
#pragma unroll 8
            for (int done = 0; done < LINES; done += AT_ONCE, from += AT_ONCE * line_step)
                copy(shared_address(tile) + (own ^ done % 8 * 16) + done * LINE_BYTES,
                     first + done);
        };
        if (LIKELY(wide && lines >= LINES && elements >= WIDTH))
            return each_chunk([&](uint32_t to, int) { copy_whole_chunk(to, from); });
        if (wide)
            return each_chunk(
                [&](uint32_t to, int line) { copy_chunk(to, from, line < lines ? 2 * count : 0); });
        from += chunk * CHUNK * element_step;
        if (element_step == 2) {
            constexpr int BATCH = 4; /* chunks whose loads are on their way together */
#pragma unroll 1
            for (int line = first; line < LINES; line += BATCH * AT_ONCE) {
                uint4 chunks[BATCH];
                EACH (i, BATCH) {
                    chunks[i] = shifted_chunk(from, line + i * AT_ONCE < lines ? count : 0);
                    from += AT_ONCE * line_step;
                }
                EACH (i, BATCH)
                    *reinterpret_cast<uint4 *>(
                        tile + chunk_offset<LINES>(line + i * AT_ONCE, chunk)) = chunks[i];
            }
            return;
        }
#pragma unroll 1
        for (int line = first; line < LINES; line += AT_ONCE, from += AT_ONCE * line_step)
            gather_chunk(tile + chunk_offset<LINES>(line, chunk), from, element_step,
                         line < lines ? count : 0);
    }
};
