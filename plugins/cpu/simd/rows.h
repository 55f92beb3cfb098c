/* For kernels that walk contiguous rows of f32 or of halves. */
#ifndef OPDOCK_CPU_SIMD_ROWS_H
#define OPDOCK_CPU_SIMD_ROWS_H

#include "floats.h"

enum { PAIR = 2 * LANES }; /* the elements that are rounded to halves and stored together */

/* Calls an inlined function with its dtype, the first argument, as a constant. */
#define WITH_TYPE(type, function, ...)                                                             \
    ((type) == OPDOCK_F16    ? function(OPDOCK_F16, __VA_ARGS__)                                   \
     : (type) == OPDOCK_BF16 ? function(OPDOCK_BF16, __VA_ARGS__)                                  \
                             : function(OPDOCK_F32, __VA_ARGS__))

/* Keeps the first `count` lanes, and takes the others from `padding`. */
INLINE vf32 first_lanes(vf32 value, int64_t count, vf32 padding) {
    static const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return count >= LANES ? value
                          : where_below(load_f32(numbers), splat((float)count), value, padding);
}

/* As store_floats. With `stream`, a whole pair bypasses the caches, and must be aligned. */
INLINE void store_pair(opdock_type type, char *to, const vf32 *pair, int64_t count, bool stream) {
    if (count < PAIR) {
        store_floats(type, to, pair[0], pair[1], count);
    } else if (type == OPDOCK_F32) {
        vec_store(to, (vec)pair[0], stream);
        vec_store(to + VEC_BYTES, (vec)pair[1], stream);
    } else {
        vec_store(to, vec_narrow(type, pair[0], pair[1]), stream);
    }
}

#endif
