/* The RMS norm, in two passes over each row: the squares are summed, and then the row, which is now
 * in the cache, is scaled while a later one is prefetched. add_rmsnorm's first pass also adds the
 * residual, and stores the sum.
 *
 * Rows that are strided, or whose weight has a third dtype, pass through f32 buffers. f64 takes a
 * plain path, and so does a row whose squares leave the range of f32. */
#include "kernels.h"

#include "simd/rows.h"

#include <math.h>
#include <stdalign.h>

enum { BATCH = 256, CHAINS = 4, STEP = CHAINS * LANES };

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

/* Contiguous elements to add. */
struct adding {
    char *r;
    const char *x, *residual;
};

/* The squares are those of the rounded sums. */
INLINE void add_pair(opdock_type type, struct adding row, int64_t first, int64_t count,
                     vf32 *squares) {
    const int64_t size = opdock_type_size(type);
    vf32 pair[2];
    EACH (j, 2) {
        const int64_t at = (first + j * LANES) * size;
        pair[j] = load_floats(type, row.x + at, count - j * LANES) +
                  load_floats(type, row.residual + at, count - j * LANES);
    }
    if (type == OPDOCK_F32) {
        store_pair(type, row.r + first * size, pair, count, false);
    } else {
        const vec halves = vec_narrow(type, pair[0], pair[1]);
        store_some(row.r + first * size, halves, count * size);
        EACH (j, 2)
            pair[j] =
                vec_load_widened(type, (const char *)&halves + j * VEC_BYTES / 2, VEC_BYTES / 2);
    }
    EACH (j, 2)
        squares[j] = vec_fma_f32(pair[j], pair[j], squares[j]);
}

INLINE float add_as(opdock_type type, struct adding row, int64_t count) {
    vf32 squares[2] = {0};
    int64_t i = 0;
    for (; i + PAIR <= count; i += PAIR)
        add_pair(type, row, i, PAIR, squares);
    if (i < count)
        add_pair(type, row, i, count - i, squares);
    return sum_lanes(squares[0] + squares[1])[0];
}

/* Contiguous elements to scale. */
struct scaling {
    char *out;
    const char *x, *weight;
    float scale, weight_offset;
    uintptr_t later[2]; /* the rows to prefetch. The second may be 0 */
    bool stream;
};

INLINE void scale_pair(struct scaling row, opdock_type type, opdock_type weight_type, int64_t first,
                       int64_t count) {
    const int64_t size = opdock_type_size(type);
    vf32 pair[2];
    EACH (j, 2) {
        const int64_t i = first + j * LANES;
        EACH (which, 2)
            if (j * LANES * size % LINE_BYTES == 0 && (!which || row.later[which]))
                vec_prefetch((const char *)row.later[which], i * size);
        pair[j] = load_floats(type, row.x + i * size, count - j * LANES) * row.scale;
        if (row.weight)
            pair[j] *= load_floats(weight_type, row.weight + i * opdock_type_size(weight_type),
                                   count - j * LANES) +
                       row.weight_offset;
    }
    store_pair(type, row.out + first * size, pair, count, row.stream);
}

INLINE void scale_as(struct scaling row, opdock_type type, opdock_type weight_type, int64_t count) {
    int64_t i = 0;
    for (; i + PAIR <= count; i += PAIR)
        scale_pair(row, type, weight_type, i, PAIR);
    if (i < count)
        scale_pair(row, type, weight_type, i, count - i);
}

/* ---- Through buffers ---- */

static double sum_squares_staged(const struct norm *norm, struct strided x) {
    alignas(VEC_BYTES) float values[BATCH];
    double sum = 0;
    for (int64_t first = 0; first < norm->width; first += BATCH) {
        const int64_t count = least_of(BATCH, norm->width - first);
        strided_copy(norm->isa, contiguous(values, OPDOCK_F32), strided_from(x, first), count);
        sum += sum_squares_as(OPDOCK_F32, (char *)values, count);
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
                                .later = {(uintptr_t)values.at},
                                .weight_offset = (float)norm->weight_offset};
    for (int64_t first = 0; first < norm->width; first += BATCH) {
        const int64_t count = least_of(BATCH, norm->width - first);
        strided_copy(norm->isa, values, strided_from(x, first), count);
        if (norm->weight.at)
            strided_copy(norm->isa, weights, strided_from(norm->weight, first), count);
        scale_as(row, OPDOCK_F32, OPDOCK_F32, count);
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

/* ---- Rows of any kind ---- */

/* 0 if f32 cannot be trusted with the squares. */
INLINE float scale_of(float mean_square) {
    return mean_square > 0x1p-100F && mean_square < 0x1p120F ? 1 / sqrtf(mean_square) : 0;
}

/* A sum in f64 rounds to what one in f32 does. */
static void add_staged(const struct norm *norm, struct strided r, struct strided x,
                       struct strided residual) {
    double sums[BATCH];
    double terms[BATCH];
    for (int64_t first = 0; first < norm->width; first += BATCH) {
        const int64_t count = least_of(BATCH, norm->width - first);
        strided_copy(norm->isa, contiguous(sums, OPDOCK_F64), strided_from(x, first), count);
        strided_copy(norm->isa, contiguous(terms, OPDOCK_F64), strided_from(residual, first),
                     count);
        for (int64_t i = 0; i < count; i++)
            sums[i] += terms[i];
        strided_copy(norm->isa, strided_from(r, first), contiguous(sums, OPDOCK_F64), count);
    }
}

static void rms_staged(const struct norm *norm, const struct norm_rows *rows, int64_t row) {
    const bool adds = rows->first[NORM_R].at;
    const struct strided out = norm_row(rows, NORM_OUT, row);
    const struct strided x = norm_row(rows, adds ? NORM_R : NORM_X, row);
    if (adds)
        add_staged(norm, x, norm_row(rows, NORM_X, row), norm_row(rows, NORM_RESIDUAL, row));
    const float scale =
        x.type == OPDOCK_F64
            ? 0
            : scale_of((float)(sum_squares_staged(norm, x) / (double)norm->width + norm->eps));
    if (scale == 0)
        rms_f64(norm, out, x);
    else
        scale_staged(norm, out, x, scale);
}

/* ---- Contiguous rows ---- */

INLINE float sum_row(opdock_type type, bool adds, const struct norm_rows *rows, int64_t row,
                     int64_t width) {
    const char *x = norm_row(rows, NORM_X, row).at;
    if (!adds)
        return sum_squares_as(type, x, width);
    return add_as(
        type,
        (struct adding){norm_row(rows, NORM_R, row).at, x, norm_row(rows, NORM_RESIDUAL, row).at},
        width);
}

INLINE uintptr_t address_of(const struct norm_rows *rows, enum norm_tensor tensor, int64_t row) {
    return (uintptr_t)rows->first[tensor].at + (uintptr_t)row * (uintptr_t)rows->strides[tensor];
}

INLINE void rms_as(opdock_type type, opdock_type weight_type, bool adds, const struct norm *norm,
                   const struct norm_rows rows) {
    const int64_t width = norm->width;
    const int64_t batch = batch_rows(width * opdock_type_size(type));
    const float share = 1 / (float)width;
    const float eps = (float)norm->eps;
    const bool stream = norm->stream;
    struct scaling own = {.weight = norm->weight.at, .weight_offset = (float)norm->weight_offset};
    for (int64_t first = 0; first < rows.count; first += batch) {
        const int64_t end = least_of(first + batch, rows.count);
        float scales[MAX_BATCH_ROWS];
        for (int64_t row = first; row < end; row++)
            scales[row - first] = scale_of(sum_row(type, adds, &rows, row, width) * share + eps);
        for (int64_t row = first; row < end; row++) {
            own.out = norm_row(&rows, NORM_OUT, row).at;
            own.x = norm_row(&rows, adds ? NORM_R : NORM_X, row).at;
            own.scale = scales[row - first];
            own.later[0] = address_of(&rows, NORM_X, row + batch);
            own.later[1] = adds ? address_of(&rows, NORM_RESIDUAL, row + batch) : 0;
            own.stream = stream && (uintptr_t)own.out % LINE_BYTES == 0;
            if (own.scale == 0)
                rms_f64(norm, contiguous(own.out, type), contiguous((char *)own.x, type));
            else
                scale_as(own, type, weight_type, width);
        }
    }
}

/* The weight is f32, or of the dtype of x. */
INLINE void rms_of(opdock_type type, bool adds, const struct norm *norm,
                   const struct norm_rows *rows) {
    if (type == OPDOCK_F32 || norm->weight.type == type)
        rms_as(type, type, adds, norm, *rows);
    else
        rms_as(type, OPDOCK_F32, adds, norm, *rows);
}

static void rms(const struct norm *norm, const struct norm_rows *rows) {
    const struct strided weight = norm->weight;
    const opdock_type type = rows->first[NORM_X].type;
    bool fits = type != OPDOCK_F64 &&
                (!weight.at ||
                 (is_contiguous(weight) && (weight.type == type || weight.type == OPDOCK_F32)));
    for (enum norm_tensor tensor = NORM_OUT; tensor < NORM_TENSORS; tensor++)
        fits &= !rows->first[tensor].at || is_contiguous(rows->first[tensor]);
    if (fits && rows->first[NORM_R].at)
        WITH_TYPE(type, rms_of, true, norm, rows);
    else if (fits)
        WITH_TYPE(type, rms_of, false, norm, rows);
    for (int64_t row = 0; !fits && row < rows->count; row++)
        rms_staged(norm, rows, row);
}

const struct norm_kernels FOR_ISA(norm) = {rms, FOR_ISA(layer_norm)};
