/* The collectives' arithmetic on contiguous elements, compiled once for each instruction set. */
#ifndef OPDOCK_CPU_COLLECTIVE_KERNELS_H
#define OPDOCK_CPU_COLLECTIVE_KERNELS_H

#include <opdock/sdk/collective.h>

struct terms {
    const char *at[OPDOCK_NODE_RANKS];
    int count;
};

struct collective_kernels {
    /* Adds the terms in order, and halves in f32. `to` may be a term. `stream` selects non-temporal
     * stores. */
    void (*add)(opdock_type type, char *to, const struct terms *terms, int64_t bytes, bool stream);
    double (*squares)(opdock_type type, const char *from, int64_t count);
    /* Computes to = from * factor * weights. */
    void (*scale)(opdock_type type, char *to, const char *from, double factor,
                  opdock_type weight_type, const char *weights, int64_t count);
};

extern const struct collective_kernels collective_portable, collective_avx2, collective_avx512;

#endif
