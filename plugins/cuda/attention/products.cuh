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

/* The four features of a row of Q that this thread multiplies in a step. */
DEVICE int own_four_offset(int half, int step) {
    return chunk_offset<STRIP>(own_row(half), 2 * step + lane() % 4 / 2) + lane() % 2 * 8;
}

/* fp8 widens to f16 in a quarter of the instructions that bf16 takes. So this turns a row of Q from
 * bf16 into f16, in place, times a power of two. It returns what undoes that power, or NaN if the
 * row spans too many powers for f16, so that recompute.cuh takes it. */
template <int WIDTH> DEVICE float turn_queries_to_f16(char *q, int half) {
    constexpr uint32_t ONE = 1 << 23, TOP = 14 * ONE; /* in an exponent's field */
    Pack<float, 4> fours[WIDTH / STRIP];
    float most = 0;
    EACH (step, WIDTH / STRIP) {
        fours[step] = load_at<Loaded<__nv_bfloat16, 4>>(q + own_four_offset(half, step)).numbers();
        EACH (i, 4)
            most = fmaxf(most, fabsf(fours[step].at[i]));
    }
    const uint32_t power = __float_as_uint(reduce_lanes(most, 4, fmaxf)) & 255 * ONE;
    const float back = __uint_as_float(max(power, TOP + ONE) - TOP);
    const float scale = __uint_as_float(254 * ONE - __float_as_uint(back));
    int exact = true;
    EACH (step, WIDTH / STRIP) {
        Pack<__half2, 2> pairs;
        EACH (i, 2) {
            const float *given = &fours[step].at[2 * i];
            pairs.at[i] = __floats2half2_rn(given[0] * scale, given[1] * scale);
            exact &= (__low2float(pairs.at[i]) * back == given[0]) &
                     (__high2float(pairs.at[i]) * back == given[1]);
        }
        store_at(q + own_four_offset(half, step), pairs);
    }
    return sum_lanes(exact, 4) == 4 ? back : NAN;
}

/* Q is f16. */
template <int WIDTH, int KEYS, bool E4M3>
DEVICE void add_fp8_scores(Strip<KEYS> &scores, const char *q, const char *k, int depth) {
    EACH (group, WIDTH / SKIPPED) {
        if (group && group * SKIPPED >= depth)
            break;
        uint32_t queries[2][4];
        EACH (step, 2)
            EACH (half, 2) {
                const auto four = load_at<uint2>(q + own_four_offset(half, 2 * group + step));
                queries[step][half] = four.x;
                queries[step][half + 2] = four.y;
            }
        EACH (j, KEYS / STRIP) {
            uint32_t keys[4];
            load_square(keys, shared_address(k) + square_offset<KEYS, false>(j, group));
            EACH (step, 2)
                EACH (i, 2) {
                    const uint2 four = widen<__half, E4M3>(keys[2 * i + step]);
                    multiply<__half>(scores[2 * j + i], queries[step], four.x, four.y);
                }
        }
    }
}

/* The weights are f16. V starts at `first_chunk` of the tile's lines. */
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
