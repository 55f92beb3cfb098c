/* The layer norm, in two passes over each row. The first sums the elements' distances from a guess
 * at the mean, and their squares. It is repeated in the rare case that the guess was far off, since
 * the variance would then be the small difference of two large numbers. The second scales the row.
 *
 * Rows that are strided, in f64 or beyond the range of f32's squares take a plain path in f64. So
 * do those whose weight or bias has a third dtype. */
#include "kernels.h"

#include "simd/rows.h"

enum { BATCH = 256, CHAINS = 4, STEP = CHAINS * LANES };

struct moments {
    float mean, mean_square; /* of the distances */
};

INLINE struct moments moments_as(opdock_type type, const char *x, int64_t count, float share,
                                 float guess) {
    const int64_t size = opdock_type_size(type);
    vf32 sums[CHAINS] = {0};
    vf32 squares[CHAINS] = {0};
    int64_t i = 0;
    for (; i + STEP <= count; i += STEP) {
        EACH (j, CHAINS) {
            const vf32 distance = load_floats(type, x + (i + j * LANES) * size, LANES) - guess;
            sums[j] += distance;
            squares[j] = vec_fma_f32(distance, distance, squares[j]);
        }
    }
    for (; i < count; i += LANES) {
        const vf32 distance =
            first_lanes(load_floats(type, x + i * size, count - i) - guess, count - i, splat(0));
        sums[0] += distance;
        squares[0] = vec_fma_f32(distance, distance, squares[0]);
    }
    return (struct moments){sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))[0] * share,
                            sum_lanes((squares[0] + squares[1]) + (squares[2] + squares[3]))[0] *
                                share};
}

/* A row is normalised as (x - center) * scale + shift. */
struct standardising {
    float center, scale, shift;
};

struct scaling {
    char *out;
    const char *x, *weight, *bias;
    struct standardising by;
    int64_t ahead;
    bool stream;
};

INLINE void scale_pair(struct scaling row, opdock_type type, opdock_type weight_type, int64_t first,
                       int64_t count) {
    const int64_t size = opdock_type_size(type);
    vf32 pair[2];
    EACH (j, 2) {
        const int64_t i = first + j * LANES;
        const int64_t left = count - j * LANES;
        if (j * LANES * size % LINE_BYTES == 0)
            vec_prefetch(row.x + i * size, row.ahead);
        pair[j] = vec_fma_f32(load_floats(type, row.x + i * size, left) - row.by.center,
                              splat(row.by.scale), splat(row.by.shift));
        if (row.weight)
            pair[j] *=
                load_floats(weight_type, row.weight + i * opdock_type_size(weight_type), left);
        if (row.bias)
            pair[j] += load_floats(weight_type, row.bias + i * opdock_type_size(weight_type), left);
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

/* The scale is 0 if f32 cannot hold the variance. */
INLINE struct standardising standardising_of(opdock_type type, const char *x, int64_t width,
                                             float share, float eps) {
    const float sampled = sum_lanes(load_floats(type, x, least_of(width, LANES)))[0];
    float center = sampled * (width < LANES ? share : 1.F / LANES);
    for (int tries = 0; tries < 3; tries++) {
        const struct moments moments = moments_as(type, x, width, share, center);
        const float variance = moments.mean_square - moments.mean * moments.mean + eps;
        if (2 * moments.mean * moments.mean > moments.mean_square) {
            center += moments.mean;
        } else if (variance > 0x1p-100F && variance < 0x1p120F) {
            const float scale = 1 / __builtin_sqrtf(variance);
            return (struct standardising){center, scale, -moments.mean * scale};
        }
    }
    return (struct standardising){0, 0, 0};
}

/* ---- In f64 ---- */

static void read_f64(const struct norm *norm, double *to, struct strided row, int64_t first,
                     int64_t count) {
    strided_copy(norm->isa, contiguous(to, OPDOCK_F64), strided_from(row, first), count);
}

/* The mean of the distances from `center`, or of their squares. */
static double moment_f64(const struct norm *norm, struct strided x, double center, bool squares) {
    double values[BATCH];
    double total = 0;
    for (int64_t first = 0; first < norm->width; first += BATCH) {
        const int64_t count = least_of(BATCH, norm->width - first);
        double sum = 0;
        read_f64(norm, values, x, first, count);
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < count; i++)
            sum += (values[i] - center) * (squares ? values[i] - center : 1);
        total += sum;
    }
    return total / (double)norm->width;
}

static void normalise_f64(const struct norm *norm, struct strided out, struct strided x) {
    double mean = moment_f64(norm, x, 0, false);
    mean += moment_f64(norm, x, mean, false);
    const double variance = moment_f64(norm, x, mean, true) + norm->eps;
    const double scale = variance == 0 ? 0 : 1 / __builtin_sqrt(variance);
    double values[BATCH];
    double terms[BATCH];
    for (int64_t first = 0; first < norm->width; first += BATCH) {
        const int64_t count = least_of(BATCH, norm->width - first);
        read_f64(norm, values, x, first, count);
        if (norm->weight.at)
            read_f64(norm, terms, norm->weight, first, count);
        for (int64_t i = 0; i < count; i++)
            values[i] = (values[i] - mean) * scale * (norm->weight.at ? terms[i] : 1);
        if (norm->bias.at) {
            read_f64(norm, terms, norm->bias, first, count);
            for (int64_t i = 0; i < count; i++)
                values[i] += terms[i];
        }
        strided_copy(norm->isa, strided_from(out, first), contiguous(values, OPDOCK_F64), count);
    }
}

/* ---- Choosing the path ---- */

INLINE void normalise_as(opdock_type type, opdock_type weight_type, const struct norm *norm,
                         const struct norm_rows rows) {
    const int64_t width = norm->width;
    const int64_t batch = batch_rows(width * opdock_type_size(type));
    const float share = 1 / (float)width;
    const float eps = (float)norm->eps;
    const bool stream = norm->stream;
    struct scaling own = {
        .weight = norm->weight.at, .bias = norm->bias.at, .ahead = batch * rows.strides[NORM_X]};
    for (int64_t first = 0; first < rows.count; first += batch) {
        const int64_t end = least_of(first + batch, rows.count);
        struct standardising all[MAX_BATCH_ROWS];
        for (int64_t row = first; row < end; row++)
            all[row - first] =
                standardising_of(type, norm_row(&rows, NORM_X, row).at, width, share, eps);
        for (int64_t row = first; row < end; row++) {
            own.out = norm_row(&rows, NORM_OUT, row).at;
            own.x = norm_row(&rows, NORM_X, row).at;
            own.by = all[row - first];
            own.stream = stream && (uintptr_t)own.out % LINE_BYTES == 0;
            if (own.by.scale == 0)
                normalise_f64(norm, contiguous(own.out, type), contiguous((char *)own.x, type));
            else
                scale_as(own, type, weight_type, width);
        }
    }
}

INLINE void normalise_of(opdock_type type, opdock_type weight_type, const struct norm *norm,
                         const struct norm_rows *rows) {
    if (type == OPDOCK_F32 || weight_type == type)
        normalise_as(type, type, norm, *rows);
    else
        normalise_as(type, OPDOCK_F32, norm, *rows);
}

static bool is_absent_or(struct strided row, opdock_type type) {
    return !row.at || (row.type == type && is_contiguous(row));
}

void FOR_ISA(layer_norm)(const struct norm *norm, const struct norm_rows *rows) {
    const struct strided x = rows->first[NORM_X];
    const opdock_type weight_type = norm->weight.at ? norm->weight.type : norm->bias.type;
    const bool fits =
        x.type != OPDOCK_F64 && is_contiguous(x) && is_contiguous(rows->first[NORM_OUT]) &&
        (weight_type == x.type || weight_type == OPDOCK_F32) &&
        is_absent_or(norm->weight, weight_type) && is_absent_or(norm->bias, weight_type);
    if (fits)
        WITH_TYPE(x.type, normalise_of, weight_type, norm, rows);
    for (int64_t row = 0; !fits && row < rows->count; row++)
        normalise_f64(norm, norm_row(rows, NORM_OUT, row), norm_row(rows, NORM_X, row));
}
