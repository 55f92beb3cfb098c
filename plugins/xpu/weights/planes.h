/* The format xpu/planes, as its kernels see it. A tensor is described alike, with one plane.
 *
 * Rows are padded to whole chunks, and the factors to whole bands of BAND rows. A stack is its
 * matrices, one below the other. The planes follow one another:
 *
 *   values   Row-major. A chunk is 16 bytes, or one run of f32 or f64. Integers are stored with
 *            `zero` added, which makes them unsigned. Of 4, 5 or 6 bits, this plane holds the low
 *            four: a run is a word, with value i in nibble i.
 *   high     For 5 or 6 bits, one or two words for each chunk. Nibble i of a word holds the high
 *            bits of value i, for four runs or for two.
 *   factors  For each band and group, the BAND rows' scales and then their offsets, so that one
 *            load serves a band. Likewise the super-scales and super-offsets. A pair whose types
 *            differ in size is not interleaved. */
#ifndef OPDOCK_XPU_WEIGHTS_PLANES_H
#define OPDOCK_XPU_WEIGHTS_PLANES_H

#ifndef __OPENCL_VERSION__
#include "runs/kernel_args.h"
#endif

enum { BAND = 4 };
enum { NIBBLE_CHUNK = 32 }; /* the values in a chunk of fewer than 8 bits */
enum { SCALE, OFFSET, SUPER_SCALE, SUPER_OFFSET, FACTORS };

/* Offsets and strides are in bytes, from the weight's start. Value k is in group k >> shift. */
struct factors {
    int64_t start, band, step;
    uint32_t type, shift;
};

struct weight {
    struct view values; /* their type is U8 for any integers */
    int64_t row, high_start, high_row;
    struct factors factors[FACTORS];
    uint32_t bits, zero;
};

#endif
