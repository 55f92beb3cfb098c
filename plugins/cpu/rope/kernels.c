/* Computes a token's sines and cosines, and turns its heads by them.
 *
 * An angle is reduced to a quarter turn in f64, which is exact enough up to 2^26. Larger ones go to
 * the C library. */
#include "kernels.h"

#include "pointwise/activation.h"
#include "simd/rows.h"

#include <math.h>

typedef double wide_floats __attribute__((vector_size(2 * VEC_BYTES)));

struct sine_and_cosine {
    vf32 sine, cosine;
};

INLINE struct sine_and_cosine of_moderate_angles(vf32 angles) {
    static const float sine_series[] = {1.F / 362880, -1.F / 5040, 1.F / 120, -1.F / 6};
    static const float cosine_series[] = {-1.F / 3628800, 1.F / 40320, -1.F / 720, 1.F / 24, -0.5F};
    const double rounder = 0x1.8p52;
    const wide_floats wide = __builtin_convertvector(angles, wide_floats);
    const wide_floats whole = (wide * M_2_PI + rounder) - rounder;
    const vu32 quarters = (vu32) __builtin_convertvector(whole, vi32);
    const vf32 rest = __builtin_convertvector(wide - whole * M_PI_2, vf32);
    const vf32 square = rest * rest;
    const vu32 sine = (vu32)vec_fma_f32(rest * square, polynomial(square, sine_series, 4), rest);
    const vu32 cosine = (vu32)vec_fma_f32(square, polynomial(square, cosine_series, 5), splat(1));
    const vu32 swapping = (sine ^ cosine) & -(quarters & 1);
    return (struct sine_and_cosine){(vf32)(sine ^ swapping ^ (quarters & 2) << 30),
                                    (vf32)(cosine ^ swapping ^ ((quarters + 1) & 2) << 30)};
}

INLINE struct sine_and_cosine of_angles(vf32 angles) {
    if (sum_lanes(absolute(angles))[0] < 0x1p26F)
        return of_moderate_angles(angles);
    struct sine_and_cosine both = {0};
    for (int lane = 0; lane < LANES; lane++) {
        both.sine[lane] = sinf(angles[lane]);
        both.cosine[lane] = cosf(angles[lane]);
    }
    return both;
}

static void compute_angles(struct angles *to, const opdock_rope_call *call,
                           const float *frequencies, float position) {
    const float scale = (float)call->scale;
    for (int64_t i = 0; i < round_up(call->pairs, PAIR); i += LANES) {
        const struct sine_and_cosine both = of_angles(load_f32(frequencies + i) * position);
        const vf32 sine = both.sine * scale;
        const vf32 cosine = both.cosine * scale;
        if (!call->interleaved) {
            store_f32(to->sines + i, sine);
            store_f32(to->cosines + i, cosine);
            continue;
        }
        for (int64_t lane = 0; lane < LANES; lane++) {
            to->cosines[2 * (i + lane)] = to->cosines[2 * (i + lane) + 1] = cosine[lane];
            to->sines[2 * (i + lane)] = -sine[lane];
            to->sines[2 * (i + lane) + 1] = sine[lane];
        }
    }
}

INLINE vf32 load_features(opdock_type type, struct heads head, int64_t first, int64_t j,
                          int64_t count) {
    const int64_t size = opdock_type_size(type);
    const char *at = head.x + (first + j * LANES) * size;
    if (j * LANES * size % LINE_BYTES == 0)
        vec_prefetch(at, head.ahead);
    return load_floats(type, at, count - j * LANES);
}

INLINE void turn_halves(opdock_type type, struct heads head, const struct angles *angles,
                        int64_t pairs, int64_t first, int64_t count) {
    const int64_t size = opdock_type_size(type);
    vf32 lower[2];
    vf32 upper[2];
    EACH (j, 2) {
        const vf32 a = load_features(type, head, first, j, count);
        const vf32 b = load_features(type, head, pairs + first, j, count);
        const vf32 sine = load_f32(angles->sines + first + j * LANES);
        const vf32 cosine = load_f32(angles->cosines + first + j * LANES);
        lower[j] = vec_fma_f32(a, cosine, -(b * sine));
        upper[j] = vec_fma_f32(b, cosine, a * sine);
    }
    store_pair(type, head.out + first * size, lower, count, head.stream);
    store_pair(type, head.out + (pairs + first) * size, upper, count, head.stream);
}

INLINE void turn_neighbours(opdock_type type, struct heads head, const struct angles *angles,
                            int64_t first, int64_t count) {
    vf32 turned[2];
    EACH (j, 2) {
        const vf32 own = load_features(type, head, first, j, count);
        const vf32 other = (vf32)vec_swap_words((vec)own, 1);
        turned[j] = vec_fma_f32(own, load_f32(angles->cosines + first + j * LANES),
                                other * load_f32(angles->sines + first + j * LANES));
    }
    store_pair(type, head.out + first * opdock_type_size(type), turned, count, head.stream);
}

INLINE void turn_as(opdock_type type, struct heads head, const opdock_rope_call *call,
                    const struct angles *angles) {
    const int64_t pairs = call->pairs;
    const bool interleaved = call->interleaved;
    const int64_t turned_bytes = 2 * pairs * opdock_type_size(type);
    const int64_t copied_bytes =
        head.out == head.x ? 0 : call->features * opdock_type_size(type) - turned_bytes;
    for (; head.count--; head.out += head.out_stride, head.x += head.x_stride) {
        int64_t i = 0;
        if (interleaved) {
            for (; i + PAIR <= 2 * pairs; i += PAIR)
                turn_neighbours(type, head, angles, i, PAIR);
            if (i < 2 * pairs)
                turn_neighbours(type, head, angles, i, 2 * pairs - i);
        } else {
            for (; i + PAIR <= pairs; i += PAIR)
                turn_halves(type, head, angles, pairs, i, PAIR);
            if (i < pairs)
                turn_halves(type, head, angles, pairs, i, pairs - i);
        }
        if (copied_bytes)
            memcpy(head.out + turned_bytes, head.x + turned_bytes, (size_t)copied_bytes);
    }
}

static void turn(const struct heads *heads, const opdock_rope_call *call,
                 const struct angles *angles) {
    WITH_TYPE(call->x->type, turn_as, *heads, call, angles);
}

const struct rope_kernels FOR_ISA(rope) = {compute_angles, turn};
