/* A strip's part of the mask, which passes through shared memory a tile ahead of its use.
 *
 * Each quad copies its own two rows, in whole chunks from the one in which a row starts, so rows
 * need no alignment and a warp waits for no other. A padding mask has one row for every query, and
 * all multiprocessors would queue for it at one slice of L2. So it passes through L1, and rows that
 * are the same in memory share a line. */
#pragma once

#include "fragments.cuh"

/* A hidden key stays hidden even if its score is NaN. From C++, the compiler would move every score
 * to another register and back. */
DEVICE void add_bias(float &score, float scale, float bias) {
    asm("{\n"
        ".reg .pred hidden;\n"
        "setp.eq.f32 hidden, %2, 0fFF800000;\n"
        "selp.f32 %0, 0f00000000, %0, hidden;\n"
        "fma.rn.f32 %0, %0, %1, %2;\n"
        "}"
        : "+f"(score)
        : "f"(scale), "f"(bias));
}

template <class T, int KEYS> struct MaskStrip {
    const char *rows[2];
    int lines[2]; /* in shared memory */

    /* Once the whole warp has its rows. */
    DEVICE void share_lines() {
        EACH (half, 2) {
            const uint32_t alike = __match_any_sync(~0U, reinterpret_cast<uintptr_t>(rows[half]));
            lines[half] = (__ffs(alike) - 1) / 4 + 8 * half;
        }
        if (rows[1] == rows[0])
            lines[1] = lines[0];
    }

    DEVICE int skew(const attention_args &args, int half) const {
        return args.mask_gathered ? 0 : reinterpret_cast<uintptr_t>(rows[half]) % 16;
    }

    /* `keys` are those from `first` on that any row of the block sees. */
    DEVICE void copy(const attention_args &args, char *room, int first, int keys) const {
        const int size = args.mask_bytes;
        EACH (half, 2) {
            const int before = reinterpret_cast<uintptr_t>(rows[half]) % 16;
            const bool owns = lines[half] == own_row(half);
            const int bytes = owns && keys > 0 ? before + min(keys, KEYS) * size : 0;
            const char *from = rows[half] + int64_t{first} * size - before;
            const uint32_t to = shared_address(room) + own_row(half) * mask_pitch(KEYS, size);
#pragma unroll 1
            for (int at = lane() % 4 * 16; at < bytes; at += 4 * 16)
                copy_cached_chunk(to + at, from + at, min(bytes - at, 16));
        }
    }

    DEVICE void gather(const attention_args &args, char *room, int first, int keys) const {
        EACH (half, 2) {
            auto *to = reinterpret_cast<float *>(room + own_row(half) * mask_pitch(KEYS, 4));
#pragma unroll 1
            for (int key = lane() % 4; key < min(keys, KEYS); key += 4)
                to[key] =
                    masked(0.F, rows[half] + (first + key) * args.plan.mask.column, args.mask_type);
        }
    }

    /* What lies past `keys` is left over from before, and must be hidden after this. */
    template <class Element>
    DEVICE void apply(const attention_args &args, const char *room, Strip<KEYS> &scores) const {
        EACH (half, 2) {
            const auto *own = reinterpret_cast<const Element *>(
                room + lines[half] * mask_pitch(KEYS, sizeof(Element)) + skew(args, half));
            EACH (j, KEYS / CHUNK)
                EACH (i, 2) {
                    const Element given = own[own_column() + j * CHUNK + i];
                    float &score = scores[j][2 * half + i];
                    if constexpr (sizeof(Element) == 1) {
                        score = given ? score : HIDDEN;
                    } else {
                        const float bias = static_cast<float>(given);
                        add_bias(score, args.early_scale, bias);
                    }
                }
        }
    }

    /* The same for bools of which the whole strip has one line. As bits they need no loads. */
    DEVICE void apply_line(const attention_args &args, const char *room,
                           Strip<KEYS> &scores) const {
        EACH (word, (KEYS + 31) / 32) {
            const uint32_t shown =
                __ballot_sync(~0U, room[skew(args, 0) + 32 * word + lane()]) >> own_column();
            EACH (j, 32 / CHUNK)
                EACH (i, 4)
                    if (32 * word + j * CHUNK < KEYS && !(shown & 1U << (j * CHUNK + i % 2)))
                        scores[4 * word + j][i] = HIDDEN;
        }
    }

    /* Applies early_scale, and if `masked` the mask, whose elements have up to MOST_BYTES. */
    template <int MOST_BYTES>
    DEVICE void adjust(const attention_args &args, const char *room, bool masked,
                       Strip<KEYS> &scores) const {
        if (args.early_scale != 1 && !(masked && args.mask_bytes > 1))
            EACH (j, KEYS / CHUNK)
                EACH (i, 4)
                    scores[j][i] *= args.early_scale;
        if (!masked)
            return;
        if (args.mask_bytes == 1 && MOST_BYTES == 2 && !args.plan.mask.row)
            apply_line(args, room, scores);
        else if (args.mask_bytes == 1)
            apply<uint8_t>(args, room, scores);
        else if (MOST_BYTES == 2 || args.mask_bytes == 2)
            apply<T>(args, room, scores);
        else
            apply<float>(args, room, scores);
    }
};
