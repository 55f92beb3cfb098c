/* A strip's part of the mask, which passes through shared memory a tile ahead of its use.
 *
 * Each quad copies its own two rows, in whole chunks from the one in which a row starts, so rows
 * need no alignment and a warp waits for no other. */
#pragma once

#include "fragments.cuh"

template <class T, int KEYS> struct MaskStrip {
    const char *rows[2];

    DEVICE int skew(const attention_work &work, int half) const {
        return work.mask_gathered ? 0 : reinterpret_cast<uintptr_t>(rows[half]) % 16;
    }

    /* `keys` are those from `first` on that any row of the block sees. */
    DEVICE void copy(const attention_work &work, char *room, int first, int keys) const {
        const int size = work.mask_bytes;
        EACH (half, 2) {
            const int before = reinterpret_cast<uintptr_t>(rows[half]) % 16;
            const int bytes = keys > 0 ? before + min(keys, KEYS) * size : 0;
            const char *from = rows[half] + int64_t{first} * size - before;
            const uint32_t to = shared_address(room) + own_row(half) * mask_pitch(KEYS, size);
#pragma unroll 1
            for (int at = lane() % 4 * 16; at < bytes; at += 4 * 16)
                copy_chunk(to + at, from + at, min(bytes - at, 16));
        }
    }

    DEVICE void gather(const attention_work &work, char *room, int first, int keys) const {
        EACH (half, 2) {
            auto *to = reinterpret_cast<float *>(room + own_row(half) * mask_pitch(KEYS, 4));
#pragma unroll 1
            for (int key = lane() % 4; key < min(keys, KEYS); key += 4)
                to[key] =
                    masked(0.F, rows[half] + (first + key) * work.plan.mask.column, work.mask_type);
        }
    }

    /* What lies past `keys` is left over from before, and must be hidden after this. */
    template <class Element>
    DEVICE void apply(const attention_work &work, const char *room, Strip<KEYS> &scores) const {
        EACH (half, 2) {
            const auto *own = reinterpret_cast<const Element *>(
                room + own_row(half) * mask_pitch(KEYS, sizeof(Element)) + skew(work, half));
            EACH (j, KEYS / CHUNK)
                EACH (i, 2) {
                    const Element given = own[own_column() + j * CHUNK + i];
                    float &score = scores[j][2 * half + i];
                    if constexpr (sizeof(Element) == 1) {
                        score = given ? score : HIDDEN;
                    } else {
                        const float bias = static_cast<float>(given);
                        score = bias == HIDDEN ? bias : fmaf(score, work.early_scale, bias);
                    }
                }
        }
    }
};
