/* Vectors of the type that attention's kernels compute in: f32, or f64 where REAL_BITS is 64. */
#ifndef OPDOCK_CPU_ATTENTION_REAL_H
#define OPDOCK_CPU_ATTENTION_REAL_H

#include "pointwise/kernels.h"
#include "simd/dtypes.h"

#include <math.h>

/* A weight below 2^MIN_EXPONENT becomes 0. That keeps subnormals, which are slow, out of the
 * sums. */
#if REAL_BITS == 64
typedef double real;
typedef vf64 vreal;
typedef vu64 vbits;
#define REAL_TYPE OPDOCK_F64
#define vec_fma vec_fma_f64
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023, MIN_EXPONENT = -512 };
#else
typedef float real;
typedef vf32 vreal;
typedef vu32 vbits;
#define REAL_TYPE OPDOCK_F32
#define vec_fma vec_fma_f32
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127, MIN_EXPONENT = -64 };
#endif

enum { REAL_BYTES = sizeof(real), LANES = VEC_BYTES / REAL_BYTES };
/* Shuffles are cheapest within a segment of 16 bytes, which holds SIDE lanes. */
enum { SIDE = LANE_BYTES / REAL_BYTES, SEGMENTS = LANES / SIDE };

#define FOR_KERNEL(name) JOIN_EXPANDED(FOR_ISA(name), KERNEL)
/* An unrolled loop for a constant count, so that the arrays it indexes stay in registers. */
#define EACH(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; i < (count); i++)
#define MASKED ((real)-INFINITY) /* the score of a key that is not attended to */

INLINE vreal splat(real value) {
    return value - (vreal){0};
}

INLINE vreal load(const real *from) {
    return (vreal)vec_load((const char *)from, VEC_BYTES);
}

INLINE void store(real *to, vreal value) {
    vec_store((char *)to, (vec)value, false);
}

/* Loads up to a vector of contiguous elements, padded with zeros. */
INLINE vreal load_as_reals(opdock_type type, const char *from, int64_t count) {
    if (type == REAL_TYPE)
        return (vreal)vec_load(from, count * REAL_BYTES);
    const vf32 floats = load_floats(type, from, count < LANES ? count : LANES);
    float __attribute__((vector_size(LANES * sizeof(float)))) lower;
    memcpy(&lower, &floats, sizeof lower);
    return __builtin_convertvector(lower, vreal);
}

/* `yes` where the relation holds between a and b, and else `no`. */
INLINE vreal where(vreal a, opdock_pointwise_op relation, vreal b, vreal yes, vreal no) {
    return (vreal)mask_select(REAL_BYTES, vec_compare(REAL_TYPE, relation, (vec)a, (vec)b),
                              (vec)yes, (vec)no);
}

INLINE vreal max_of(vreal a, vreal b) {
#if REAL_BITS == 64
    return where(b, OPDOCK_LT, a, a, b);
#else
    return vec_max_f32(a, b);
#endif
}

/* Exchanges the lanes that are 2^`step` apart. */
INLINE vreal swap_lanes(vreal value, int64_t step) {
    return (vreal)vec_swap_words((vec)value, REAL_BYTES / 4 << step);
}

INLINE real max_of_lanes(vreal value) {
    EACH (step, __builtin_ctz(LANES))
        value = max_of(swap_lanes(value, step), value);
    return value[0];
}

INLINE real sum_of_lanes(vreal value) {
    EACH (step, __builtin_ctz(LANES))
        value += swap_lanes(value, step);
    return value[0];
}

/* Transposes LANES vectors: first the small squares within segments, and then the segments. */
INLINE void transpose_square(vreal *lines) {
    vreal next[LANES];
    EACH (round, __builtin_ctz(SIDE)) {
        EACH (i, LANES) {
            const vreal *pair = lines + i / SIDE * SIDE + i % SIDE / 2;
            next[i] = (vreal)vec_interleave(REAL_BYTES, i % 2, (vec)pair[0], (vec)pair[SIDE / 2]);
        }
        EACH (i, LANES)
            lines[i] = next[i];
    }
    EACH (round, __builtin_ctz(SEGMENTS)) {
        EACH (i, LANES) {
            const vreal *pair = lines + i / SIDE * 2 % SEGMENTS * SIDE + i % SIDE;
            next[i] = (vreal)vec_deal_lanes(i >= LANES / 2, (vec)pair[0], (vec)pair[SIDE]);
        }
        EACH (i, LANES)
            lines[i] = next[i];
    }
}

#endif
