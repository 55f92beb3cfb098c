/* The arguments of the pointwise kernels. Where a struct ends in an array, the host passes only as
 * many entries as the kernel's settings need. */
#ifndef OPDOCK_XPU_POINTWISE_KERNEL_ARGS_H
#define OPDOCK_XPU_POINTWISE_KERNEL_ARGS_H

/* Values of the setting FAMILY. MOVE is a copy without a cast. */
#define COMPARE 0
#define LERP 1
#define CAST 2
#define MOVE 3

#ifndef __OPENCL_VERSION__
#include "axis.h"

#include <opdock/sdk/box.h>

#define OPERANDS OPDOCK_LOOP_OPERANDS
#endif

enum { SIDE_AXES = 3, OTHER_AXES = 5 };
enum { BOX_DIGITS = 6, BOX_AXES = 8, BOX_VECTORS = 5, BOX_BATCH = 64 };
enum { SECTOR_BYTES = 32 };

/* The arguments that every pointwise kernel has. Operand 0 is the output. */
struct pointwise_args {
    int64_t offset[OPDOCK_LOOP_OPERANDS]; /* in bytes, within the operand's buffer */
    uint64_t bits[OPDOCK_LOOP_OPERANDS];  /* a scalar's value */
    uint32_t numbers;                     /* bit i: operand i is a scalar */
    uint32_t types;                       /* a hexadecimal digit for each operand */
    uint32_t relation;
    uint32_t ndim;
};

/* The packed and strided kernels' arguments. The innermost axis is a row of packs or elements, cut
 * into spans. A team of 2^team_log2 work-items takes a span. The length of axis 0 is the number of
 * spans in a row. */
struct row_args {
    struct pointwise_args common;
    uint32_t threads, team_log2;
    uint32_t length, unused; /* of a row, in elements */
    struct axis axes[AXES];
};

/* The tiled kernel's arguments. `common.ndim` counts the axes in `others`, which lie outside a
 * tile. Arrays of two hold the columns and then the rows. */
struct tiled_args {
    struct pointwise_args common;
    uint32_t lengths[2], side_axes[2];
    opdock_divisor tiles[2];
    struct axis sides[2][SIDE_AXES], others[OTHER_AXES];
};

/* The boxed kernel's arguments follow; opdock/sdk/box.h explains their fields. index / length is
 * the high word of index * multiplier. */
struct box_walk {
    uint32_t items, digits;
    uint32_t lengths[BOX_DIGITS], multipliers[BOX_DIGITS];
};

/* A byte's offsets in local memory, within its run, and in global memory from the box's corner. */
struct run_offset {
    int32_t stage, run, memory;
};

struct box_runs {
    struct box_walk walk;
    struct run_offset strides[BOX_DIGITS], offsets[BOX_VECTORS];
    uint32_t first_items[BOX_VECTORS];
};

struct box_side {
    int64_t buffer_bytes;
    int64_t grid_strides[BOX_AXES];
    int32_t reach; /* bytes from the box's corner to past all that it loads */
    int32_t run_bytes, lead, origin;
    struct box_runs vectors;
    int32_t turn_strides[BOX_DIGITS], turn_offsets[BOX_BATCH];
};

/* The host gets this from opdock/sdk/box.h. */
#ifdef __OPENCL_VERSION__
struct opdock_box_grid_axis {
    opdock_divisor boxes;
    uint32_t step, back;
};
#endif

/* `common.ndim` counts the axes that have several boxes. */
struct box_args {
    struct pointwise_args common;
    int32_t seam_axis, step_bytes;
    uint32_t batch, unused;
    struct opdock_box_grid_axis axes[BOX_AXES];
    struct box_walk turn;
    struct box_runs edges;
    struct box_side sides[OPERANDS];
};

#ifndef __OPENCL_VERSION__
#undef OPERANDS
#endif
#endif
