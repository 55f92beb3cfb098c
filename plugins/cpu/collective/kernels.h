/* The collectives' arithmetic on adjacent elements, which exists once for each instruction set. */
#ifndef OPDOCK_CPU_COLLECTIVE_KERNELS_H
#define OPDOCK_CPU_COLLECTIVE_KERNELS_H

#include <opdock/sdk/collective.h>

struct terms {
    const char *at[OPDOCK_NODE_RANKS];
    int count;
};

struct collective_kernels {
    /* Adds in order, halves in f32. `to` may be a term. With `stream`, it passes the caches. */
    void (*add)(opdock_type type, char *to, const struct terms *terms, int64_t bytes, bool stream);
    double (*squares)(opdock_type type, const char *from, int64_t count);
    /* from * factor * weight */
    void (*scale)(opdock_type type, char *to, const char *from, double factor,
                  opdock_type weight_type, const char *weights, int64_t count);
};

extern const struct collective_kernels collective_portable, collective_avx2, collective_avx512;

#endif
