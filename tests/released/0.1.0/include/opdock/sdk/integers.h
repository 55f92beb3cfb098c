/* Arithmetic on counts. These names have no prefix, so no other header of the SDK includes this. */
#ifndef OPDOCK_SDK_INTEGERS_H
#define OPDOCK_SDK_INTEGERS_H

#include <stdint.h>

static inline int64_t least_of(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t most_of(int64_t a, int64_t b) {
    return a < b ? b : a;
}

/* A divisor of 0 counts as 1. */
static inline int64_t divide_up(int64_t value, int64_t divisor) {
    return divisor > 1 ? (value + divisor - 1) / divisor : value;
}

static inline int64_t round_up(int64_t value, int64_t multiple) {
    return divide_up(value, multiple) * multiple;
}

#endif
