/* The row kernels, which exist once for each instruction set. */
#ifndef OPDOCK_CPU_KERNELS_H
#define OPDOCK_CPU_KERNELS_H

#include <opdock/sdk/pointwise.h>

/* So many rows take turns against a row that they share, which is then read once for them all. */
enum { SHARING_ROWS = 2 };

/* A run of adjacent elements. Operand 0 is the output. */
struct row {
    char *at[OPDOCK_LOOP_OPERANDS];
    int64_t count;
    unsigned repeats; /* bit i: operand i is one element, for the whole row */

    /* Only for a call that does not fit in the caches, whose output is then whole cache lines.
     * `twins` further runs, each `gap` bytes after the last, take turns with this one, a line of
     * output at a time. */
    const int64_t *gap;
    int twins;
    int32_t ahead; /* bytes to prefetch by */
    bool stream;   /* stores pass the caches */
};

typedef void row_kernel(const struct row *row);

/* Picks the kernel for the plan's `as` types, and sets those back to what is stored wherever the
 * kernel converts in its registers. */
typedef row_kernel *row_chooser(opdock_pointwise *plan);
row_chooser compare_portable, compare_avx2, compare_avx512;
row_chooser lerp_portable, lerp_avx2, lerp_avx512;
row_chooser copy_portable, copy_avx2, copy_avx512;

/* Converts adjacent elements to another dtype. */
typedef void converter(void *to, opdock_type to_type, const void *from, opdock_type from_type,
                       int64_t count);
converter convert_portable, convert_avx2, convert_avx512;

enum { LANE_BYTES = 16 };

/* A matrix of units, to be turned into a stage that has LANE_BYTES to spare. Sizes are in bytes. */
struct turn {
    char *to; /* its rows are adjacent units */
    int64_t pitch;
    const char *from;
    const int64_t *offsets; /* of each column */
    int64_t row_stride, unit;
    int64_t rows, columns;
    int64_t ahead;     /* from each place to one to prefetch, or 0 */
    bool may_overread; /* LANE_BYTES may be read from the start of each column */
};

typedef void turner(const struct turn *turn);
turner turn_portable, turn_avx2, turn_avx512;

/* Copies bytes. With `stream`, whole cache lines pass the caches. */
typedef void putter(char *to, const char *from, int64_t bytes, bool stream);
putter put_portable, put_avx2, put_avx512;

#endif
