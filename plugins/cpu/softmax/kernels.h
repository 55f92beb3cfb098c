/* The softmax of f32 and of halves, which is compiled once for each instruction set. */
#ifndef OPDOCK_CPU_SOFTMAX_KERNELS_H
#define OPDOCK_CPU_SOFTMAX_KERNELS_H

#include "strided.h"

enum { SOFTMAX_COLUMNS = 512 }; /* the most that run side by side */

/* `out` may be `x`. */
struct softmax {
    opdock_type type;
    char *out;
    const char *x;
    int64_t length;
};

struct softmax_kernels {
    /* One contiguous row. `room` holds `length` floats and 128 bytes more, and may be x. It
     * prefetches the row that lies `ahead` bytes on. */
    void (*row)(const struct softmax *row, float *room, int64_t ahead, bool stream);
    /* So many adjacent columns, whose elements lie these strides apart in bytes. */
    void (*columns)(const struct softmax *first, int64_t count, int64_t out_stride,
                    int64_t x_stride);
};

extern const struct softmax_kernels softmax_portable, softmax_avx2, softmax_avx512;

#endif
