/* The arguments of the kernels that make and read back packed weights. */
#ifndef OPDOCK_CUDA_WEIGHTS_KERNEL_ARGS_H
#define OPDOCK_CUDA_WEIGHTS_KERNEL_ARGS_H

#include "format.h"
#include "row_loop.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { WEIGHTS_BLOCK = 256 };

/* A tensor [E, N, length], with strides in bytes. `first` is NULL if it is absent. */
struct stack {
    char *first;
    int64_t matrix, row, column;
    opdock_type type;
    int32_t size; /* of an element */
};

/* Each kernel has a thread for each of `items`. */
struct transfer_args {
    struct planes weight;
    struct stack tensor;
    int64_t items;
    /* For pack: the least (index << 8 | byte) of a value that does not fit its bits. */
    unsigned long long *misfit;
    bool aligned; /* for unpack: the rows can be stored 16 bytes at a time */
};

/* One half of a plane's records: the scales, or the offsets. */
struct pack_factors_args {
    struct stack tensor;
    char *first;
    int64_t rows, tiles, records, items;
    int32_t record_bytes;
};

/* An item is an element if the values are row-major, and else a lane's part of a chunk. */
const void *pack_values_kernel(enum coding coding);
const void *unpack_kernel(enum coding coding, opdock_type type);
/* An item is a factor, or the padding in its place. */
const void *pack_factors_kernel(void);
/* Takes transfer_args. An item is two rows of a group's record. */
const void *largest_scale_kernel(void);

enum { QUANTIZE_Q, QUANTIZE_WEIGHT, QUANTIZE_SCALE, QUANTIZE_OFFSET };

struct quantize_args {
    struct row_batch batch;
    int64_t groups, group; /* their number in a row, and their length */
    int32_t team_log2;
    opdock_type q_type;
    float top;  /* the greatest value of q */
    float step; /* times a group's largest size, or for u8 half its range, gives its scale */
};

const void *quantize_kernel(opdock_type type);

#ifdef __cplusplus
}
#endif
#endif
