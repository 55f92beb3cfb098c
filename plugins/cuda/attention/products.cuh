/* A warp's two products with a tile, on the tensor cores of compute capability 8.0. They skip what
 * is only padding.
 *
 * ldmatrix moves fp8 as pairs of bytes, which are widened in registers. A thread then has four
 * adjacent features of K, so it takes the same four of Q. Of V it has two adjacent features, which
 * go to different products, so the sums are in another order: see `feature_of`. */
#pragma once

#include "fragments.cuh"
#include "widen.cuh"

constexpr int SKIPPED = 32; /* features of padding that are worth a branch */

/* The feature that sums[j][i] and sums[j][i + 2] are of. */
template <bool FP8> DEVICE int feature_of(int j, int i) {
    return FP8 ? j / 2 * STRIP + 2 * (own_column() + i) + j % 2 : j * CHUNK + own_column() + i;
}

/* `first_strip` is the warp's, in a tile of ROWS queries. */
template <class T, int WIDTH, int ROWS, int KEYS, int STRIPS>
DEVICE void add_scores(Strip<KEYS> (&scores)[STRIPS], const char *q, int first_strip, const char *k,
                       int depth) {
    EACH (step, WIDTH / STRIP) {
        if (step && step * STRIP % SKIPPED == 0 && step * STRIP >= depth)
            break;
        uint32_t queries[STRIPS][4];
        EACH (strip, STRIPS)
            load_square(queries[strip],
                        shared_address(q) + square_offset<ROWS, true>(first_strip + strip, step));
        EACH (j, KEYS / STRIP) {
            uint32_t keys[4];
            load_square(keys, shared_address(k) + square_offset<KEYS, false>(j, step));
            EACH (strip, STRIPS)
                EACH (i, 2)
                    multiply<T>(scores[strip][2 * j + i], queries[strip], keys[2 * i],
                                keys[2 * i + 1]);
        }
    }
}

template <class T, int WIDTH, int KEYS, int STRIPS, bool TRANSPOSED>
DEVICE void add_values(Strip<WIDTH> (&sums)[STRIPS], const Operand<KEYS> (&weights)[STRIPS],
                       const char *v, int features) {
    EACH (group, WIDTH / SKIPPED) {
        if (group && group * SKIPPED >= features)
            break;
        EACH (step, KEYS / STRIP)
            EACH (within, SKIPPED / STRIP) {
                const int j = group * SKIPPED / STRIP + within;
                uint32_t values[4];
                if constexpr (TRANSPOSED)
                    load_square(values, shared_address(v) + square_offset<WIDTH, false>(j, step));
                else
                    load_square_turned(values,
                                       shared_address(v) + square_offset<KEYS, true>(step, j));
                EACH (strip, STRIPS)
                    EACH (i, 2)
                        multiply<T>(sums[strip][2 * j + i], weights[strip][step], values[2 * i],
                                    values[2 * i + 1]);
            }
    }
}

template <class T, int WIDTH, int KEYS, bool E4M3>
DEVICE void add_fp8_scores(Strip<KEYS> &scores, const char *q, const char *k, int depth) {
    EACH (group, WIDTH / SKIPPED) {
        if (group && group * SKIPPED >= depth)
            break;
        uint32_t queries[2][4];
        EACH (step, 2)
            EACH (half, 2) {
                const int chunk = 4 * group + 2 * step + lane() % 4 / 2;
                const auto four =
                    load_at<uint2>(q + chunk_offset<STRIP>(own_row(half), chunk) + lane() % 2 * 8);
                queries[step][half] = four.x;
                queries[step][half + 2] = four.y;
            }
        EACH (j, KEYS / STRIP) {
            uint32_t keys[4];
            load_square(keys, shared_address(k) + square_offset<KEYS, false>(j, group));
            EACH (step, 2)
                EACH (i, 2) {
                    const uint2 four = widen<T, E4M3>(keys[2 * i + step]);
                    multiply<T>(scores[2 * j + i], queries[step], four.x, four.y);
                }
        }
    }
}

/* The weights are f16, which fp8 widens to most cheaply. V starts at `first_chunk` of the tile's
 * lines. */
template <int WIDTH, int KEYS, bool E4M3>
DEVICE void add_fp8_values(Strip<WIDTH> &sums, const Operand<KEYS> &weights, const char *v,
                           int first_chunk, int features) {
    using T = __half;
    EACH (group, WIDTH / SKIPPED) {
        if (group && group * SKIPPED >= features)
            break;
        EACH (step, KEYS / STRIP) {
            uint32_t values[4];
            load_square_turned(values, shared_address(v) + square_offset<KEYS, true>(
                                                               step, first_chunk / 2 + group));
            EACH (i, 2) {
                const uint2 upper = widen<T, E4M3>(__byte_perm(values[2 * i], 0, 0x3120));
                const uint2 lower = widen<T, E4M3>(__byte_perm(values[2 * i + 1], 0, 0x3120));
                multiply<T>(sums[4 * group + 2 * i], weights[step], upper.x, lower.x);
                multiply<T>(sums[4 * group + 2 * i + 1], weights[step], upper.y, lower.y);
            }
        }
    }
}
