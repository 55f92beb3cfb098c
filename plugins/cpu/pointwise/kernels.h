/* The pointwise kernels, which are compiled once for each instruction set. */
#ifndef OPDOCK_CPU_KERNELS_H
#define OPDOCK_CPU_KERNELS_H

#include <opdock/positions.h>
#include <opdock/sdk/pointwise.h>

/* This many rows run interleaved against a broadcast row, which is then read once for them all. */
enum { SHARING_ROWS = 2 };

/* A run of contiguous elements. Operand 0 is the output. */
struct row {
    char *at[OPDOCK_LOOP_OPERANDS];
    int64_t count;
    unsigned broadcast; /* bit i: operand i is one element, broadcast along the row */

    /* The rest is only for a call that exceeds the caches, whose output is then whole cache lines.
     * `extra_parts` more runs, each `gap` bytes after the last, are interleaved with this one, a
     * cache line of output at a time. */
    const int64_t *gap;
    int extra_parts;
    int32_t ahead; /* the prefetch distance in bytes */
    bool stream;   /* use non-temporal stores */
};

typedef void row_kernel(const struct row *row);

/* Picks the kernel for the plan's `as` types. Where the kernel converts an operand in registers, it
 * resets that operand's `as` to the stored type. */
typedef row_kernel *kernel_chooser(opdock_pointwise *plan);
kernel_chooser compare_portable, compare_avx2, compare_avx512;
kernel_chooser lerp_portable, lerp_avx2, lerp_avx512;
kernel_chooser copy_portable, copy_avx2, copy_avx512;

enum arithmetic { ADD, MUL };
typedef row_kernel *arithmetic_chooser(enum arithmetic op, opdock_type type);
arithmetic_chooser arithmetic_portable, arithmetic_avx2, arithmetic_avx512;

/* Operand 1 is activated, and then multiplied by operand 2. */
typedef row_kernel *activate_chooser(opdock_activation activation, opdock_type type);
activate_chooser activate_portable, activate_avx2, activate_avx512;

/* Activates contiguous f32 in place. */
typedef void activation_kernel(float *values, int64_t count, opdock_activation activation);
activation_kernel activate_floats_portable, activate_floats_avx2, activate_floats_avx512;

/* Converts contiguous elements to another dtype. */
typedef void converter(void *to, opdock_type to_type, const void *from, opdock_type from_type,
                       int64_t count);
converter convert_portable, convert_avx2, convert_avx512;

enum { LANE_BYTES = 16 };

/* A matrix to transpose into a staging buffer that has LANE_BYTES to spare. Its entries are units
 * of `unit` bytes: an element, or a short row. Sizes and strides are in bytes. */
struct transpose_args {
    char *to; /* the units of each row are contiguous here, and rows are `pitch` apart */
    int64_t pitch;
    const char *from;
    const int64_t *offsets; /* of each column from `from` */
    int64_t row_stride, unit;
    int64_t rows, columns;
    int64_t ahead;     /* the prefetch distance, or 0 */
    bool may_overread; /* LANE_BYTES may be read from the start of each column */
};

typedef void transpose_kernel(const struct transpose_args *args);
transpose_kernel transpose_portable, transpose_avx2, transpose_avx512;

/* Copies bytes. With `stream`, whole cache lines use non-temporal stores. */
typedef void store_kernel(char *to, const char *from, int64_t bytes, bool stream);
store_kernel store_bytes_portable, store_bytes_avx2, store_bytes_avx512;

#endif
