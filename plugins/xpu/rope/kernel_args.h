/* The arguments of the kernel of rope and rope_put. Offsets and strides are in bytes. */
#ifndef OPDOCK_XPU_ROPE_KERNEL_ARGS_H
#define OPDOCK_XPU_ROPE_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "runs/kernel_args.h"
#endif

enum { Q, K, V, PATHS };
enum { MAX_LANES = 32 }; /* in a team */

/* A tensor [rows, heads, features], whose rows are tokens or a table's slots. */
struct heads {
    struct view view;
    int64_t row, head;
};

/* The way of q, k or v to its output or its table. */
struct path {
    struct heads from, to;
    struct view weight;
    int64_t first_head; /* the heads of all paths are numbered together */
    int64_t features, pairs;
    uint64_t divisor; /* the bits of a NUMBER */
};

struct rope_args {
    struct path paths[PATHS];
    struct view positions, frequencies, ids;
    struct norm norm; /* without its weight, which each path has */
    int64_t heads, slots;
    int64_t units;  /* the most that a head has */
    int64_t blocks; /* the work-groups for a token */
    int64_t first;  /* the index of this launch's first work-group */
    uint64_t scale; /* the bits of a NUMBER */
    uint32_t lanes_log2, interleaved;
};

#endif
