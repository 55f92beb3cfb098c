/* softmax in three passes: the largest element, the exponentials with their sum, and the scaling.
 *
 * A contiguous row keeps its exponentials in a buffer of f32. Along any other axis each lane has a
 * row of its own, and the last pass computes them again. */
#include "kernels.h"

#include "simd/exponential.h"

#include <float.h>
#include <stdalign.h>

/* Sums are kept in f32 only for a run, since their rounding errors would grow with the length. */
enum { CHAINS = 4, STEP = CHAINS * LANES, RUN = 64 };

/* It is finite even if all are -inf, so that their exponentials are 0. */
INLINE float largest_as(opdock_type type, const char *x, int64_t length) {
    const int64_t size = opdock_type_size(type);
    vf32 chains[CHAINS];
    int64_t i = 0;
    EACH (j, CHAINS)
        chains[j] = splat(-FLT_MAX);
    for (; i + STEP <= length; i += STEP)
        EACH (j, CHAINS)
            chains[j] =
                vec_max_f32(load_floats(type, x + (i + j * LANES) * size, LANES), chains[j]);
    for (; i < length; i += LANES)
        chains[0] = vec_max_f32(load_scores(type, x + i * size, length - i), chains[0]);
    return largest_lane(
        vec_max_f32(vec_max_f32(chains[0], chains[1]), vec_max_f32(chains[2], chains[3])))[0];
}

INLINE float exponentiate_as(opdock_type type, float *to, const char *x, int64_t count,
                             float largest, int64_t ahead) {
    const int64_t size = opdock_type_size(type);
    vf32 sums[2] = {0};
    int64_t i = 0;
    for (; i + STEP <= count; i += STEP) {
        vf32 weights[CHAINS];
        EACH (j, CHAINS) {
            const char *at = x + (i + j * LANES) * size;
            if (j * LANES * size % LINE_BYTES == 0)
                vec_prefetch(at, ahead);
            weights[j] = load_floats(type, at, LANES) - largest;
        }
        EACH (j, CHAINS)
            weights[j] = decaying_exponential(weights[j]);
        EACH (j, CHAINS) {
            store_f32(to + i + j * LANES, weights[j]);
            sums[j % 2] += weights[j];
        }
    }
    for (; i < count; i += LANES) {
        const vf32 weights =
            decaying_exponential(load_scores(type, x + i * size, count - i) - largest);
        store_f32(to + i, weights);
        sums[0] += weights;
    }
    return sum_lanes(sums[0] + sums[1])[0];
}

INLINE void row_as(opdock_type type, struct softmax row, float *room, int64_t ahead, bool stream) {
    const int64_t size = opdock_type_size(type);
    const int64_t run = (int64_t)RUN * PAIR;
    const float largest = largest_as(type, row.x, row.length);
    double sum = 0;
    for (int64_t first = 0; first < row.length; first += run)
        sum += exponentiate_as(type, room + first, row.x + first * size,
                               least_of(run, row.length - first), largest, ahead);
    const float scale = sum == 0 ? 0 : 1 / (float)sum;
    int64_t i = 0;
    for (; i + PAIR <= row.length; i += PAIR)
        store_pair(type, row.out + i * size,
                   (vf32[]){load_f32(room + i) * scale, load_f32(room + i + LANES) * scale}, PAIR,
                   stream);
    if (i < row.length)
        store_floats(type, row.out + i * size, load_f32(room + i) * scale,
                     i + LANES < row.length ? load_f32(room + i + LANES) * scale : splat(0),
                     row.length - i);
}

static void row(const struct softmax *row, float *room, int64_t ahead, bool stream) {
    WITH_TYPE(row->type, row_as, *row, room, ahead,
              stream && (uintptr_t)row->out % LINE_BYTES == 0);
}

/* ---- Along columns ---- */

enum { VECTORS = SOFTMAX_COLUMNS / LANES, ROWS_AHEAD = 4 };

/* Leaves the reciprocal of each column's sum. */
INLINE void sum_columns(opdock_type type, struct softmax first, int64_t count, int64_t x_stride,
                        const vf32 *largest, float *scales) {
    const int64_t size = opdock_type_size(type);
    double totals[SOFTMAX_COLUMNS];
    const int64_t padded = round_up(count, PAIR);
    memset(totals, 0, (size_t)padded * sizeof *totals);
    for (int64_t start = 0; start < first.length; start += RUN) {
        memset(scales, 0, (size_t)padded * sizeof *scales);
        for (int64_t i = start; i < least_of(start + RUN, first.length); i++) {
            for (int64_t j = 0; j < count; j += LANES) {
                const char *at = first.x + i * x_stride + j * size;
                vec_prefetch(at, ROWS_AHEAD * x_stride);
                store_f32(scales + j, load_f32(scales + j) +
                                          decaying_exponential(load_floats(type, at, count - j) -
                                                               largest[j / LANES]));
            }
        }
        for (int64_t j = 0; j < padded; j++)
            totals[j] += scales[j];
    }
    for (int64_t j = 0; j < padded; j++)
        scales[j] = totals[j] == 0 ? 0 : 1 / (float)totals[j];
}

INLINE void columns_as(opdock_type type, struct softmax first, int64_t count, int64_t out_stride,
                       int64_t x_stride) {
    const int64_t size = opdock_type_size(type);
    vf32 largest[VECTORS];
    alignas(VEC_BYTES) float scales[SOFTMAX_COLUMNS];
    for (int64_t j = 0; j < round_up(count, PAIR); j += LANES)
        largest[j / LANES] = splat(j < count ? -FLT_MAX : 0);
    for (int64_t i = 0; i < first.length; i++) {
        for (int64_t j = 0; j < count; j += LANES) {
            const char *at = first.x + i * x_stride + j * size;
            vec_prefetch(at, ROWS_AHEAD * x_stride);
            largest[j / LANES] = vec_max_f32(load_floats(type, at, count - j), largest[j / LANES]);
        }
    }
    sum_columns(type, first, count, x_stride, largest, scales);
    for (int64_t i = 0; i < first.length; i++) {
        for (int64_t j = 0; j < count; j += PAIR) {
            vf32 pair[2];
            EACH (half, 2) {
                const int64_t column = j + half * LANES;
                const char *at = first.x + i * x_stride + column * size;
                vec_prefetch(at, ROWS_AHEAD * x_stride);
                pair[half] = load_f32(scales + column) *
                             decaying_exponential(load_floats(type, at, count - column) -
                                                  largest[column / LANES]);
            }
            store_pair(type, first.out + i * out_stride + j * size, pair, count - j, false);
        }
    }
}

static void columns(const struct softmax *first, int64_t count, int64_t out_stride,
                    int64_t x_stride) {
    WITH_TYPE(first->type, columns_as, *first, count, out_stride, x_stride);
}

const struct softmax_kernels FOR_ISA(softmax) = {row, columns};
