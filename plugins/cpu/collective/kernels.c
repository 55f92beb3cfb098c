/* The collectives' kernels: sums, sums of squares and scaling. Halves widen to two vectors of f32,
 * and are rounded once. */
#include "kernels.h"

#include "plugin.h"
#include "simd/vec.h"

#include <opdock/sdk/number.h>

enum { LANES = VEC_BYTES / sizeof(float) };

INLINE vec plus(opdock_type type, vec a, vec b) {
    switch (type) {
    case OPDOCK_U8: return a + b;
    case OPDOCK_U16: return (vec)((vu16)a + (vu16)b);
    case OPDOCK_U32: return (vec)((vu32)a + (vu32)b);
    case OPDOCK_U64: return (vec)((vu64)a + (vu64)b);
    case OPDOCK_F32: return (vec)((vf32)a + (vf32)b);
    default: return (vec)((vf64)a + (vf64)b);
    }
}

INLINE vec sum_at(opdock_type type, const struct terms *terms, int count, int64_t at,
                  int64_t bytes) {
    if (!opdock_is_half(type)) {
        vec sum = vec_load(terms->at[0] + at, bytes);
        for (int i = 1; i < count; i++)
            sum = plus(type, sum, vec_load(terms->at[i] + at, bytes));
        return sum;
    }
    vf32 lower = -(vf32){0};
    vf32 upper = lower;
    for (int i = 0; i < count; i++) {
        lower += vec_load_widened(type, terms->at[i] + at, bytes);
        upper += vec_load_widened(type, terms->at[i] + at + VEC_BYTES / 2, bytes - VEC_BYTES / 2);
    }
    return vec_narrow(type, lower, upper);
}

INLINE void add_as(opdock_type type, char *to, const struct terms *terms, int count, int64_t bytes,
                   bool stream) {
    int64_t at = stream ? least_of((int64_t)(-(uintptr_t)to % VEC_BYTES), bytes) : 0;
    if (at)
        vec_store_part(to, sum_at(type, terms, count, 0, at), (size_t)at);
    for (; at + VEC_BYTES <= bytes; at += VEC_BYTES)
        vec_store(to + at, sum_at(type, terms, count, at, VEC_BYTES), stream);
    if (at < bytes)
        vec_store_part(to + at, sum_at(type, terms, count, at, bytes - at), (size_t)(bytes - at));
}

#define ADD_AS(type)                                                                               \
    (terms->count == 2                                                                             \
         ? add_as(type, to, &(struct terms){{terms->at[0], terms->at[1]}, 2}, 2, bytes, stream)    \
         : add_as(type, to, terms, terms->count, bytes, stream))

static void add(opdock_type type, char *to, const struct terms *terms, int64_t bytes, bool stream) {
    switch (opdock_is_signed(type) ? type - OPDOCK_I8 + OPDOCK_U8 : type) {
    case OPDOCK_U8: ADD_AS(OPDOCK_U8); break;
    case OPDOCK_U16: ADD_AS(OPDOCK_U16); break;
    case OPDOCK_U32: ADD_AS(OPDOCK_U32); break;
    case OPDOCK_U64: ADD_AS(OPDOCK_U64); break;
    case OPDOCK_F16: ADD_AS(OPDOCK_F16); break;
    case OPDOCK_BF16: ADD_AS(OPDOCK_BF16); break;
    case OPDOCK_F32: ADD_AS(OPDOCK_F32); break;
    default: ADD_AS(OPDOCK_F64); break;
    }
}

/* Loads up to a vector of the `left` elements from `index` on as f32, padded with zeros. */
INLINE vf32 floats_at(opdock_type type, const char *from, int64_t index, int64_t left) {
    return type == OPDOCK_F32 ? (vf32)vec_load(from + 4 * index, 4 * left)
                              : vec_load_widened(type, from + 2 * index, 2 * left);
}

INLINE double squares_as(opdock_type type, const char *from, int64_t count) {
    enum { CHAINS = 4 };
    vf32 sums[CHAINS] = {{0}};
    int64_t at = 0;
    for (; at + (int64_t)CHAINS * LANES <= count; at += (int64_t)CHAINS * LANES) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < CHAINS; i++) {
            const vf32 some = floats_at(type, from, at + i * LANES, LANES);
            sums[i] = vec_fma_f32(some, some, sums[i]);
        }
    }
    for (; at < count; at += LANES) {
        const vf32 some = floats_at(type, from, at, count - at);
        sums[0] = vec_fma_f32(some, some, sums[0]);
    }
    const vf32 lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

static double squares_of_doubles(const char *from, int64_t count) {
    vf64 lanes = {0};
    for (int64_t at = 0; at < 8 * count; at += VEC_BYTES) {
        const vf64 some = (vf64)vec_load(from + at, 8 * count - at);
        lanes = vec_fma_f64(some, some, lanes);
    }
    double sum = 0;
    for (int lane = 0; lane < LANES / 2; lane++)
        sum += lanes[lane];
    return sum;
}

static double squares(opdock_type type, const char *from, int64_t count) {
    switch (type) {
    case OPDOCK_F16: return squares_as(OPDOCK_F16, from, count);
    case OPDOCK_BF16: return squares_as(OPDOCK_BF16, from, count);
    case OPDOCK_F32: return squares_as(OPDOCK_F32, from, count);
    default: return squares_of_doubles(from, count);
    }
}

/* Computes one vector of the output. */
INLINE vec scaled_at(opdock_type type, const char *from, float factor, opdock_type weight_type,
                     const char *weights, int64_t at, int64_t left) {
    const vf32 lower =
        floats_at(type, from, at, left) * factor * floats_at(weight_type, weights, at, left);
    if (type == OPDOCK_F32)
        return (vec)lower;
    return vec_narrow(type, lower,
                      floats_at(type, from, at + LANES, left - LANES) * factor *
                          floats_at(weight_type, weights, at + LANES, left - LANES));
}

INLINE void scale_as(opdock_type type, char *to, const char *from, float factor,
                     opdock_type weight_type, const char *weights, int64_t count) {
    const int64_t size = opdock_type_size(type);
    const int64_t step = VEC_BYTES / size;
    int64_t at = 0;
    for (; at + step <= count; at += step)
        vec_store(to + at * size, scaled_at(type, from, factor, weight_type, weights, at, step),
                  false);
    if (at < count)
        vec_store_part(to + at * size,
                       scaled_at(type, from, factor, weight_type, weights, at, count - at),
                       (size_t)((count - at) * size));
}

static void scale(opdock_type type, char *to, const char *from, double factor,
                  opdock_type weight_type, const char *weights, int64_t count) {
    if (type == OPDOCK_F16)
        scale_as(OPDOCK_F16, to, from, (float)factor, weight_type == type ? OPDOCK_F16 : OPDOCK_F32,
                 weights, count);
    else if (type == OPDOCK_BF16)
        scale_as(OPDOCK_BF16, to, from, (float)factor,
                 weight_type == type ? OPDOCK_BF16 : OPDOCK_F32, weights, count);
    else if (type == OPDOCK_F32)
        scale_as(OPDOCK_F32, to, from, (float)factor, OPDOCK_F32, weights, count);
    else
        for (int64_t i = 0; i < count; i++)
            ((double *)to)[i] =
                ((const double *)from)[i] * factor *
                (weight_type == type ? ((const double *)weights)[i] : ((const float *)weights)[i]);
}

const struct collective_kernels FOR_ISA(collective) = {add, squares, scale};
