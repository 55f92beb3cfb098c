/* Turns a tile's sums into the output, a token at a time: the bias, the activation, the gate, the
 * residual and the rounding. */
#include "lanes.h"
#include "simd/rows.h"

#include <math.h>

enum { TOKENS_AHEAD = 6 };

/* Returns the bias from `first` on, or zeros. */
static void read_bias(const struct finishing *tile, float *to, int64_t first, bool applies) {
    if (applies && tile->call->bias)
        strided_copy(tile->isa, contiguous(to, OPDOCK_F32),
                     strided_from(strided_row(tile->call->bias, 0), first), tile->columns);
    else
        memset(to, 0, (size_t)tile->columns * sizeof *to);
}

static void add_to(float *restrict sums, const float *restrict terms, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sums[i] += terms[i];
}

/* A tile's rows of out or of the residual. */
struct cursor {
    const opdock_arg *tensor;
    int64_t row_stride; /* in bytes, or 0 unless the rows are evenly spaced */
    struct strided first;
};

INLINE struct cursor cursor_of(const struct finishing *tile, const opdock_arg *tensor) {
    struct cursor cursor = {.tensor = tensor};
    if (!tensor || tile->places)
        return cursor;
    cursor.first = strided_from(strided_row(tensor, tile->first_token), tile->first_column);
    if (tile->sums.tokens > 1 && opdock_row_stride(tensor, &cursor.row_stride))
        cursor.row_stride *= opdock_type_size(tensor->type);
    else
        cursor.row_stride = 0;
    return cursor;
}

INLINE void prefetch_row(const struct finishing *tile, struct strided row, int64_t ahead) {
    for (int64_t at = 0; is_contiguous(row) && at < tile->columns * row.stride; at += LINE_BYTES)
        prefetch_to_l1(row.at, ahead + at);
}

INLINE struct strided placed_row(const struct finishing *tile, struct cursor cursor,
                                 int64_t token) {
    return strided_from(strided_row(cursor.tensor, tile->places[tile->first_token + token]),
                        tile->first_column);
}

/* Rows are far apart, where no hardware prefetcher follows, so this prefetches a later one. */
INLINE struct strided row_at(const struct finishing *tile, struct cursor cursor, int64_t token) {
    struct strided row = cursor.first;
    if (tile->places && token + TOKENS_AHEAD < tile->sums.tokens)
        prefetch_row(tile, placed_row(tile, cursor, token + TOKENS_AHEAD), 0);
    if (tile->places)
        return placed_row(tile, cursor, token);
    if (token && !cursor.row_stride)
        return strided_from(strided_row(cursor.tensor, tile->first_token + token),
                            tile->first_column);
    row.at += token * cursor.row_stride;
    if (token + TOKENS_AHEAD < tile->sums.tokens)
        prefetch_row(tile, row, TOKENS_AHEAD * cursor.row_stride);
    return row;
}

INLINE void write_as(opdock_type type, char *to, const float *y, int64_t count) {
    for (int64_t i = 0; i < count; i += 2 * (int64_t)LANES)
        store_floats(type, to + i * opdock_type_size(type), load_f32(y + i),
                     load_f32(y + i + LANES), count - i);
}

/* `y` has room for whole pairs of vectors. */
INLINE void write_row(const struct isa *isa, struct strided to, float *y, int64_t count) {
    if (!is_contiguous(to))
        strided_copy(isa, to, contiguous(y, OPDOCK_F32), count);
    else
        WITH_TYPE(to.type, write_as, to.at, y, count);
}

INLINE void add_weighted_as(opdock_type type, float *sums, const char *row, float weight,
                            int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        store_f32(sums + i,
                  vec_fma_f32(load_floats(type, row + i * opdock_type_size(type), count - i),
                              splat(weight), load_f32(sums + i)));
}

void FOR_ISA(add_weighted)(float *sums, struct strided row, float weight, int64_t count) {
    WITH_TYPE(row.type, add_weighted_as, sums, row.at, weight, count);
}

bool FOR_ISA(has_small_sums)(struct sums sums, int64_t count, const float *floors) {
    vf32 found = {0};
    bool small = false;
    for (int64_t token = 0; token < sums.tokens; token++) {
        const float *at = sums.at + token * sums.pitch;
        int64_t i = 0;
        for (; i + LANES <= count; i += LANES)
            found = where_below(absolute(load_f32(at + i)), splat(floors[token]), splat(1), found);
        for (; i < count; i++)
            small |= fabsf(at[i]) < floors[token];
    }
    return small || sum_lanes(found)[0] > 0;
}

void FOR_ISA(finish_tile)(const struct finishing *tile) {
    const opdock_linear_call *call = tile->call;
    const int64_t columns = tile->columns;
    const struct cursor out = cursor_of(tile, call->out);
    const struct cursor residual = cursor_of(tile, call->residual);
    alignas(VEC_BYTES) float bias[2][MAX_TILE_COLUMNS];
    alignas(VEC_BYTES) float terms[MAX_TILE_COLUMNS];
    if (call->bias)
        read_bias(tile, bias[0], tile->first_column, true);
    if (tile->second)
        read_bias(tile, bias[1], call->width + tile->first_column, call->gated);
    for (int64_t token = 0; token < tile->sums.tokens; token++) {
        float *restrict y = tile->sums.at + token * tile->sums.pitch;
        if (call->bias)
            add_to(y, bias[0], columns);
        if (call->activation != OPDOCK_ACTIVATION_NONE)
            tile->isa->activate(y, columns, call->activation);
        for (int64_t i = 0; tile->second && i < columns; i++)
            y[i] *= tile->second[token * tile->sums.pitch + i] + bias[1][i];
        if (call->residual) {
            strided_copy(tile->isa, contiguous(terms, OPDOCK_F32), row_at(tile, residual, token),
                         columns);
            add_to(y, terms, columns);
        }
        write_row(tile->isa, row_at(tile, out, token), y, columns);
    }
}
