/* A tile of a transposed V whose lines do not start on 16 bytes, as happens with most lengths.
 *
 * Asynchronous copies fetch the nine aligned chunks that hold a line's 64 keys, the last into
 * `spill`. Once they have landed, the eight lanes that copied a line shift it into place. */
#pragma once

#include "source.cuh"

template <int LINES, int THREADS> struct SkewedTile {
    using Lines = Filler<LINES, 8, THREADS>;

    char *tile, *spill;
    const char *start; /* of the first line */
    int64_t line_step;

    DEVICE int skew(int line) const {
        return (static_cast<uint32_t>(reinterpret_cast<uintptr_t>(start)) +
                line * static_cast<uint32_t>(line_step)) %
               16;
    }

    DEVICE void copy(int lines, int keys) const {
        const int bytes = 2 * min(keys, PANEL);
        const auto copy_one = [&](char *to, int line, int chunk) {
            const int left = line < lines ? skew(line) + bytes - 16 * chunk : 0;
            copy_chunk(shared_address(to), start + line * line_step - skew(line) + 16 * chunk,
                       min(max(left, 0), 16));
        };
        Lines{tile}.each([&](uint32_t to, int line) { copy_one(tile + to, line, Lines::chunk()); });
#pragma unroll 1
        for (int line = Lines::first() + Lines::chunk() * Lines::AT_ONCE; line < LINES;
             line += THREADS)
            copy_one(spill + 16 * line, line, 8);
    }

    DEVICE void shift() const {
        constexpr int BATCH = 4;
        const int chunk = Lines::chunk();
        __syncwarp();
#pragma unroll 1
        for (int first = Lines::first(); first < LINES; first += BATCH * Lines::AT_ONCE) {
            uint4 chunks[BATCH];
            EACH (i, BATCH) {
                const int line = first + i * Lines::AT_ONCE;
                const auto own = load_at<uint4>(tile + chunk_offset<LINES>(line, chunk));
                const auto next = load_at<uint4>(
                    chunk < 7 ? tile + chunk_offset<LINES>(line, chunk + 1) : spill + 16 * line);
                uint32_t words[] = {own.x, own.y, own.z, own.w, next.x, next.y, next.z, next.w};
                EACH (j, 6)
                    words[j] = skew(line) & 8 ? words[j + 2] : words[j];
                EACH (j, 5)
                    words[j] = skew(line) & 4 ? words[j + 1] : words[j];
                EACH (j, 4)
                    words[j] = __funnelshift_r(words[j], words[j + 1], 8 * skew(line));
                chunks[i] = {words[0], words[1], words[2], words[3]};
            }
            __syncwarp();
            EACH (i, BATCH)
                store_at(tile + chunk_offset<LINES>(first + i * Lines::AT_ONCE, chunk), chunks[i]);
        }
        __syncwarp();
    }
};
