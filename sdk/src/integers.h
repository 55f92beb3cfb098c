/* Arithmetic that the planners share. */
#ifndef OPDOCK_SDK_INTEGERS_H
#define OPDOCK_SDK_INTEGERS_H

#include <stdint.h>

static inline int64_t divide_up(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

#endif
