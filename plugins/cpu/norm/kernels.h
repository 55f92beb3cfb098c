/* The RMS norm of one row, which is compiled once for each instruction set. */
#ifndef OPDOCK_CPU_NORM_KERNELS_H
#define OPDOCK_CPU_NORM_KERNELS_H

#include "strided.h"

/* What all rows of a call share. */
struct norm {
    const struct isa *isa;
    int64_t width;
    struct strided weight; /* may be absent */
    double eps, weight_offset;
    bool stream;   /* use non-temporal stores where a row is aligned for them */
    int64_t ahead; /* the distance to the next row of x in bytes, if that is to be prefetched */
};

struct norm_kernels {
    /* `out` has the dtype of x, and may be it. */
    void (*rms)(const struct norm *norm, struct strided out, struct strided x);
};

extern const struct norm_kernels norm_portable, norm_avx2, norm_avx512;

#endif
