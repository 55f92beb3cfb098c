/* What the host tells a pointwise kernel, and how it finds one. */
#ifndef OPDOCK_CUDA_WORK_H
#define OPDOCK_CUDA_WORK_H

#include "tile_plans.h"

#include <opdock/sdk/box.h>
#include <opdock/sdk/pointwise.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MAX_BLOCK = 512, NEAR_AXES = 5, SIDE_AXES = OPDOCK_SIDE_AXES };
enum { MAX_BOX_BLOCK = 1024, BOX_VECTORS = 5, SECTOR_BYTES = 32 };

/* The innermost axis is a row of packs, cut into spans. A team of 2^team_log2 threads takes a span.
 * Operand 0 is the output. */
struct work {
    char *at[OPDOCK_LOOP_OPERANDS];      /* NULL for a number */
    uint64_t bits[OPDOCK_LOOP_OPERANDS]; /* of a number */
    uint8_t types[OPDOCK_LOOP_OPERANDS];
    uint8_t relation;
    uint8_t team_log2;
    uint8_t ndim;
    uint8_t tail; /* elements after the last whole pack; only where there is one row */
};

struct near_axis {
    opdock_divisor by;
    int32_t stride[OPDOCK_LOOP_OPERANDS];
};

/* In both, axis 0 has the row's count of spans as its length, and strides from pack to pack. */
struct near_work {
    struct work work;
    uint32_t threads, row_packs;
    struct near_axis axes[NEAR_AXES];
};

struct far_work {
    struct work work;
    uint64_t threads, row_packs;
    opdock_axis axes[OPDOCK_MAX_RANK];
};

/* `work.ndim` counts the other axes. Arrays of three have the inputs. */
struct tiled_work {
    struct work work;
    uint32_t crossed; /* bit i: operand i is adjacent along the rows */
    uint32_t lengths[2], sides_log2[2], side_axes[2];
    opdock_divisor tiles[2];
    struct tile_places places;
    uint32_t stages[OPDOCK_LOOP_OPERANDS - 1]; /* where in shared memory */
    struct tile_offsets offsets[OPDOCK_LOOP_OPERANDS - 1];
    struct near_axis sides[2][SIDE_AXES], others[NEAR_AXES];
};

/* The rest is as in opdock/sdk/box.h. index / length is umulhi(index, multiplier), as their product
 * is below 2^32. */
struct box_walk {
    uint32_t items, digits, batch;
    struct {
        uint32_t length, multiplier;
    } digit[OPDOCK_BOX_DIGITS];
};

struct run_offset {
    int32_t stage, run;
    int64_t memory;
};

struct box_runs {
    struct box_walk walk;
    struct run_offset strides[OPDOCK_BOX_DIGITS], offsets[BOX_VECTORS];
    uint32_t first_items[BOX_VECTORS];
};

struct box_side {
    uint64_t careful_from; /* a box that starts here or later loads nothing past its runs */
    int32_t run_bytes, lead, origin;
    struct box_runs vectors;
    int32_t turn_strides[OPDOCK_BOX_DIGITS], turn_offsets[OPDOCK_BOX_BATCH];
    int64_t grid_strides[OPDOCK_BOX_AXES];
};

struct box_axis {
    opdock_divisor boxes;
    uint32_t step, back; /* the last box steps so much less */
};

/* A kernel's argument is this, followed by a box_side for each operand. */
struct box_work {
    struct work work;
    int32_t seam_axis, step_bytes;
    struct box_axis axes[OPDOCK_BOX_AXES];
    struct box_walk turn;
    struct box_runs edges;
};

struct kernel {
    const void *function; /* NULL if there is none for these types */
    int pack;             /* elements that a thread moves at once */
    int packs;            /* that it takes */
};

struct kernels {
    struct kernel packed;  /* 16 bytes at a time; takes a near_work */
    struct kernel tiled;   /* through shared memory; takes a tiled_work */
    struct kernel boxed;   /* the same at any alignment; `packs` is the batch of its turn */
    struct kernel strided; /* an element at a time; takes a near_work */
    struct kernel far;     /* the same with 64-bit indices and any rank; takes a far_work */
};

typedef struct kernels kernel_chooser(const opdock_pointwise *plan);
kernel_chooser compare_kernels, lerp_kernels, copy_kernels, cast_kernels;
/* For a copy that keeps the bits, the tiled kernel with another read. */
struct kernel tiled_copy_kernel(int size, enum tile_read read);
/* And the boxed one for elements of this size, up to a vector. */
struct kernel boxed_copy_kernel(int size);

#ifdef __cplusplus
}
#endif
#endif
