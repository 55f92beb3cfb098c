/* What the host tells a pointwise kernel. */
#ifndef OPDOCK_XPU_POINTWISE_WORK_H
#define OPDOCK_XPU_POINTWISE_WORK_H

/* The setting FAMILY. MOVE is a copy that keeps the bits. */
#define COMPARE 0
#define LERP 1
#define CAST 2
#define MOVE 3

/* What ends a struct is passed only as far as the kernel's settings need it. */
#ifndef __OPENCL_VERSION__
#include "axis.h"
#define OPERANDS OPDOCK_LOOP_OPERANDS
#endif

enum { SIDE_AXES = 3, OTHER_AXES = 5 };
enum { BOX_DIGITS = 6, BOX_AXES = 8, BOX_VECTORS = 5, BOX_BATCH = 64 };
enum { SECTOR_BYTES = 32 };

/* Operand 0 is the output. */
struct work {
    int64_t offset[OPDOCK_LOOP_OPERANDS]; /* in its buffer */
    uint64_t bits[OPDOCK_LOOP_OPERANDS];  /* of a number */
    uint32_t numbers;                     /* bit i: operand i is one */
    uint32_t types;                       /* a hexadecimal digit for each */
    uint32_t relation;
    uint32_t ndim;
};

/* The innermost axis is a row of items, which are packs or elements, cut into spans. A team of
 * 2^team_log2 threads takes a span. Axis 0 has the count of spans as its length. */
struct row_work {
    struct work work;
    uint32_t threads, team_log2;
    uint32_t length, unused; /* of a row, in elements */
    struct axis axes[AXES];
};

/* `work.ndim` counts the other axes. Arrays of two have the columns and the rows. */
struct tiled_work {
    struct work work;
    uint32_t lengths[2], side_axes[2];
    opdock_divisor tiles[2];
    struct axis sides[2][SIDE_AXES], others[OTHER_AXES];
};

/* The rest is as in opdock/sdk/box.h. index / length is the high word of index * multiplier, as
 * index * length is below 2^32. */
struct box_walk {
    uint32_t items, digits;
    uint32_t lengths[BOX_DIGITS], multipliers[BOX_DIGITS];
};

/* A byte of a run: where it is in local memory, in the run, and from the box's corner. */
struct spot {
    int32_t stage, run, memory;
};

struct box_runs {
    struct box_walk walk;
    struct spot strides[BOX_DIGITS], offsets[BOX_VECTORS];
    uint32_t first_items[BOX_VECTORS];
};

struct box_side {
    int64_t buffer_bytes;
    int64_t grid_strides[BOX_AXES];
    int32_t reach; /* from the corner, past all that a box loads */
    int32_t run_bytes, lead, origin;
    struct box_runs vectors;
    int32_t turn_strides[BOX_DIGITS], turn_offsets[BOX_BATCH];
};

struct box_axis {
    opdock_divisor boxes;
    uint32_t step, back; /* the last box steps so much less */
};

/* `work.ndim` counts the axes that have several boxes. */
struct box_work {
    struct work work;
    int32_t seam_axis, step_bytes;
    uint32_t batch, unused;
    struct box_axis axes[BOX_AXES];
    struct box_walk turn;
    struct box_runs edges;
    struct box_side sides[OPERANDS];
};

#ifndef __OPENCL_VERSION__
#undef OPERANDS
#endif
#endif
