/* Prefetches the next block of weights, a few cache lines at each tick of the loops that
 * work on the present one. So memory stays busy while the core computes. */
#ifndef OPDOCK_CPU_PREFETCHER_H
#define OPDOCK_CPU_PREFETCHER_H

#include "plugin.h"

/* The block is evenly spaced runs of bytes. */
struct prefetcher {
    uintptr_t at, run_end;
    uintptr_t run_bytes, stride;
    int32_t lines;    /* that are left */
    int32_t per_tick; /* lines */
};

static inline void spread_prefetches(struct prefetcher *ahead, int64_t ticks) {
    ahead->per_tick = (int32_t)divide_up(ahead->lines, ticks);
}

static inline __attribute__((always_inline)) void prefetch_tick(struct prefetcher *ahead) {
    int32_t count = ahead->lines < ahead->per_tick ? ahead->lines : ahead->per_tick;
    for (ahead->lines -= count; count > 0; count--) {
        __builtin_prefetch((const void *)ahead->at, 0, 3);
        ahead->at += LINE_BYTES;
        if (ahead->at == ahead->run_end) {
            ahead->run_end += ahead->stride;
            ahead->at = ahead->run_end - ahead->run_bytes;
        }
    }
}

#endif
