/* The RMS norm of one row, in two passes: the squares are summed, and then the row, which is now in
 * the cache, is scaled while the next one is prefetched.
 *
 * Rows that are strided, or whose weight has a third dtype, pass through f32 buffers. f64 takes a
 * plain path, and so does a row whose squares leave the range of f32. */
#include "kernels.h"

#include "simd/floats.h"

#include <math.h>
#include <stdalign.h>

enum { BATCH = 256, PAIR = 2 * LANES, CHAINS = 4, STEP = CHAINS * LANES };

INLINE float sum_squares_as(opdock_type type, const char *x, int64_t count) {
    const int64_t size = opdock_type_size(type);
    vf32 sums[CHAINS] = {0};
    int64_t i = 0;
    for (; i + STEP <= count; i += STEP) {
        EACH (j, CHAINS) {
            const vf32 value = load_floats(type, x + (i + j * LANES) * size, LANES);
            sums[j] = vec_fma_f32(value, value, sums[j]);
        }
    }
    for (; i < count; i += LANES) {
        const vf32 value = load_floats(type, x + i * size, count - i);
        sums[0] = vec_fma_f32(value, value, sums[0]);
    }
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
}

static float sum_squares(struct strided x, int64_t count) {
    return x.type == OPDOCK_F16    ? sum_squares_as(OPDOCK_F16, x.at, count)
           : x.type == OPDOCK_BF16 ? sum_squares_as(OPDOCK_BF16, x.at, count)
                                   : sum_squares_as(OPDOCK_F32, x.at, count);
}

/* Contiguous elements to scale. */
struct scaling {
    char *out;
    const char *x, *weight;
    float scale, weight_offset;
    int64_t ahead;
    bool stream;
};

INLINE void scale_pair(struct scaling row, opdock_type type, opdock_type weight_type, int64_t first,
                       int64_t count) {
    const int64_t size = opdock_type_size(type);
    char *out = row.out + first * size;
    vf32 pair[2];
    EACH (j, 2) {
        const int64_t i = first + j * LANES;
        if (j * LANES * size % LINE_BYTES == 0)
            vec_prefetch(row.x + i * size, row.ahead);
        pair[j] = load_floats(type, row.x + i * size, count - j * LANES) * row.scale;
        if (row.weight)
            pair[j] *= load_floats(weight_type, row.weight + i * opdock_type_size(weight_type),
                                   count - j * LANES) +
                       row.weight_offset;
    }
    if (count < PAIR) {
        store_floats(type, out, pair[0], pair[1], count);
    } else if (type == OPDOCK_F32) {
        vec_store(out, (vec)pair[0], row.stream);
        vec_store(out + VEC_BYTES, (vec)pair[1], row.stream);
    } else {
        vec_store(out, vec_narrow(type, pair[0], pair[1]), row.stream);
    }
}

INLINE void scale_as(struct scaling row, opdock_type type, opdock_type weight_type, int64_t count) {
    int64_t i = 0;
    for (; i + PAIR <= count; i += PAIR)
        scale_pair(row, type, weight_type, i, PAIR);
    if (i < count)
        scale_pair(row, type, weight_type, i, count - i);
}

/* The weight is f32, or of the dtype of x. */
static void scale_row(const struct scaling *row, opdock_type type, opdock_type weight_type,
                      int64_t count) {
    if (type == OPDOCK_F32)
        scale_as(*row, OPDOCK_F32, OPDOCK_F32, count);
    else if (weight_type == OPDOCK_F16)
        scale_as(*row, OPDOCK_F16, OPDOCK_F16, count);
    else if (weight_type == OPDOCK_BF16)
        scale_as(*row, OPDOCK_BF16, OPDOCK_BF16, count);
    else if (type == OPDOCK_F16)
        scale_as(*row, OPDOCK_F16, OPDOCK_F32, count);
    else
        scale_as(*row, OPDOCK_BF16, OPDOCK_F32, count);
}

/* ---- Through buffers ---- */

static double sum_squares_staged(const struct norm *norm, struct strided x) {
    alignas(VEC_BYTES) float values[BATCH];
    double sum = 0;
    for (int64_t first = 0; first < norm->width; first += BATCH) {
        const int64_t count = least_of(BATCH, norm->width - first);
        strided_copy(norm->isa, contiguous(values, OPDOCK_F32), strided_from(x, first), count);
        sum += sum_squares(contiguous(values, OPDOCK_F32), count);
    }
    return sum;
}

static void scale_staged(const struct norm *norm, struct strided out, struct strided x,
                         float scale) {
    alignas(VEC_BYTES) float stages[2][BATCH];
    const struct strided values = contiguous(stages[0], OPDOCK_F32);
    const struct strided weights = contiguous(stages[1], OPDOCK_F32);
    const struct scaling row = {.out = values.at,
                                .x = values.at,
                                .weight = norm->weight.at ? weights.at : NULL,
                                .scale = scale,
                                .weight_offset = (float)norm->weight_offset};
    for (int64_t first = 0; first < norm->width; first += BATCH) {
        const int64_t count = least_of(BATCH, norm->width - first);
        strided_copy(norm->isa, values, strided_from(x, first), count);
        if (norm->weight.at)
            strided_copy(norm->isa, weights, strided_from(norm->weight, first), count);
        scale_row(&row, OPDOCK_F32, OPDOCK_F32, count);
        strided_copy(norm->isa, strided_from(out, first), values, count);
    }
}

/* ---- In f64 ---- */

/* The mean square of x times `factor`, plus eps in the same units. */
static double mean_square_f64(const struct norm *norm, struct strided x, double factor) {
    enum { SUMS = 16 };
    double values[BATCH + SUMS];
    double sums[SUMS] = {0};
    for (int64_t first = 0; first < norm->width; first += BATCH) {
        const int64_t count = least_of(BATCH, norm->width - first);
        strided_copy(norm->isa, contiguous(values, OPDOCK_F64), strided_from(x, first), count);
        memset(values + count, 0, sizeof sums);
        for (int64_t i = 0; i < count; i += SUMS)
            for (int j = 0; j < SUMS; j++)
                sums[j] += (values[i + j] * factor) * (values[i + j] * factor);
    }
    for (int j = 1; j < SUMS; j++)
        sums[0] += sums[j];
    return sums[0] / (double)norm->width + norm->eps * factor * factor;
}

/* Where even f64 cannot hold the squares, x is first multiplied by a power of two. */
static void rms_f64(const struct norm *norm, struct strided out, struct strided x) {
    double mean = mean_square_f64(norm, x, 1);
    const double factor = mean > 0x1p900 ? 0x1p-600 : mean < 0x1p-900 ? 0x1p600 : 1;
    if (factor != 1)
        mean = mean_square_f64(norm, x, factor);
    const double scale = mean == 0 ? 0 : 1 / sqrt(mean);
    double values[BATCH];
    double weights[BATCH];
    for (int64_t first = 0; first < norm->width; first += BATCH) {
        const int64_t count = least_of(BATCH, norm->width - first);
        strided_copy(norm->isa, contiguous(values, OPDOCK_F64), strided_from(x, first), count);
        for (int64_t i = 0; i < count; i++)
            values[i] = values[i] * factor * scale;
        if (norm->weight.at) {
            strided_copy(norm->isa, contiguous(weights, OPDOCK_F64),
                         strided_from(norm->weight, first), count);
            for (int64_t i = 0; i < count; i++)
                values[i] *= x.type == OPDOCK_F64 ? weights[i] + norm->weight_offset
                                                  : (float)weights[i] + (float)norm->weight_offset;
        }
        strided_copy(norm->isa, strided_from(out, first), contiguous(values, OPDOCK_F64), count);
    }
}

static void rms(const struct norm *norm, struct strided out, struct strided x) {
    const struct strided weight = norm->weight;
    const double squares = x.type == OPDOCK_F64 ? NAN
                           : is_contiguous(x)   ? sum_squares(x, norm->width)
                                                : sum_squares_staged(norm, x);
    const double mean = squares / (double)norm->width + norm->eps;
    if (!(mean > 0x1p-100 && mean < 0x1p120)) {
        rms_f64(norm, out, x);
        return;
    }
    const struct scaling row = {.out = out.at,
                                .x = x.at,
                                .weight = weight.at,
                                .scale = 1 / sqrtf((float)mean),
                                .weight_offset = (float)norm->weight_offset,
                                .ahead = norm->ahead,
                                .stream = norm->stream && (uintptr_t)out.at % LINE_BYTES == 0};
    const bool weight_fits = !weight.at || (is_contiguous(weight) &&
                                            (weight.type == x.type || weight.type == OPDOCK_F32));
    if (is_contiguous(x) && is_contiguous(out) && weight_fits)
        scale_row(&row, x.type, weight.type, norm->width);
    else
        scale_staged(norm, out, x, row.scale);
}

const struct norm_kernels FOR_ISA(norm) = {rms};
