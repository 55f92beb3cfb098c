/* The weights of a softmax, on vectors of f32. */
#ifndef OPDOCK_CPU_EXPONENTIAL_H
#define OPDOCK_CPU_EXPONENTIAL_H

#include "pointwise/activation.h"
#include "rows.h"

#include <math.h>

/* e^x for x <= 0. What is below the least normal f32 may become 0, and a NaN stays. */
INLINE vf32 decaying_exponential(vf32 x) {
    const struct exponential e = split_exponential(vec_max_f32(splat(-88), x));
    return vec_fma_f32(e.power, e.excess, e.power);
}

/* Loads up to a vector of contiguous elements, padded with -inf. */
INLINE vf32 load_scores(opdock_type type, const char *from, int64_t count) {
    return first_lanes(load_floats(type, from, count), count, splat(-INFINITY));
}

/* Every lane of the result is the largest of all lanes, of which none may be NaN. */
INLINE vf32 largest_lane(vf32 value) {
    EACH (step, __builtin_ctz(LANES))
        value = vec_max_f32(value, (vf32)vec_swap_words((vec)value, 1 << step));
    return value;
}

#endif
