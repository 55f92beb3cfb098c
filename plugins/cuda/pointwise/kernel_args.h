/* The arguments of the pointwise kernels, and the functions that choose a kernel for a call. */
#ifndef OPDOCK_CUDA_POINTWISE_KERNEL_ARGS_H
#define OPDOCK_CUDA_POINTWISE_KERNEL_ARGS_H

#include "tile_plans.h"

#include <opdock/sdk/box.h>
#include <opdock/sdk/pointwise.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MAX_BLOCK = 512, MAX_AXES32 = 5, SIDE_AXES = OPDOCK_SIDE_AXES };
enum { MAX_BOX_BLOCK = 1024, BOX_VECTORS = 5, SECTOR_BYTES = 32 };

/* The arguments that every pointwise kernel has. Operand 0 is the output. In the packed and strided
 * kernels, the innermost axis is a row of packs, cut into spans, and a team of 2^team_log2 threads
 * takes a span. */
struct pointwise_args {
    char *at[OPDOCK_LOOP_OPERANDS];      /* NULL for a scalar */
    uint64_t bits[OPDOCK_LOOP_OPERANDS]; /* a scalar's value */
    uint8_t types[OPDOCK_LOOP_OPERANDS];
    uint8_t relation; /* an opdock_pointwise_op, or for activate an opdock_activation */
    uint8_t team_log2;
    uint8_t ndim;
    uint8_t tail; /* elements after the last whole pack; only in a call with one row */
};

struct axis32 {
    opdock_divisor by;
    int32_t stride[OPDOCK_LOOP_OPERANDS];
};

/* The packed and strided kernels' arguments, with 32-bit or 64-bit indices. The length of axis 0 is
 * the number of spans in a row, and its strides are from pack to pack. */
struct row_args32 {
    struct pointwise_args common;
    uint32_t threads, row_packs;
    struct axis32 axes[MAX_AXES32];
};

struct row_args64 {
    struct pointwise_args common;
    uint64_t threads, row_packs;
    opdock_axis axes[OPDOCK_MAX_RANK];
};

/* The tiled kernel's arguments. `common.ndim` counts the axes in `others`, which lie outside a
 * tile. `stages` and `offsets` have one entry for each input. */
struct tiled_args {
    struct pointwise_args common;
    uint32_t crossed; /* bit i: operand i is adjacent along the rows */
    uint32_t lengths[2], sides_log2[2], side_axes[2];
    opdock_divisor tiles[2];
    struct tile_places places;
    uint32_t stages[OPDOCK_LOOP_OPERANDS - 1]; /* offsets in shared memory */
    struct tile_offsets offsets[OPDOCK_LOOP_OPERANDS - 1];
    struct axis32 sides[2][SIDE_AXES], others[MAX_AXES32];
};

/* The boxed kernel's arguments follow; opdock/sdk/box.h explains their fields. index / length is
 * umulhi(index, multiplier). */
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
    uint64_t no_prefetch_from; /* boxes from this address on load nothing past their runs */
    int32_t run_bytes, lead, origin;
    struct box_runs vectors;
    int32_t turn_strides[OPDOCK_BOX_DIGITS], turn_offsets[OPDOCK_BOX_BATCH];
    int64_t grid_strides[OPDOCK_BOX_AXES];
};

/* The boxed kernel's argument is this struct, followed by a box_side for each operand. */
struct box_args {
    struct pointwise_args common;
    int32_t seam_axis, step_bytes;
    opdock_box_grid_axis axes[OPDOCK_BOX_AXES];
    struct box_walk turn;
    struct box_runs edges;
};

struct kernel {
    const void *function; /* NULL if there is none for these types */
    int pack;             /* elements that a thread moves at once */
    int packs;            /* packs per thread */
};

struct kernels {
    struct kernel packed;    /* 16 bytes at a time; takes a row_args32 */
    struct kernel tiled;     /* through shared memory; takes a tiled_args */
    struct kernel boxed;     /* like tiled, at any alignment; `packs` is the turn's batch */
    struct kernel strided;   /* an element at a time; takes a row_args32 */
    struct kernel strided64; /* with 64-bit indices and any rank; takes a row_args64 */
};

typedef struct kernels kernel_chooser(const opdock_pointwise *plan);
kernel_chooser compare_kernels, lerp_kernels, copy_kernels, cast_kernels, fp8_cast_kernels;
kernel_chooser binary_kernels, activate_kernels;
/* The tiled kernel for a copy without a cast, with the given way to read shared memory. */
struct kernel tiled_copy_kernel(int size, enum tile_read read);
/* The boxed kernel for a copy without a cast. `size` is the element's, up to a vector. */
struct kernel boxed_copy_kernel(int size);

#ifdef __cplusplus
}
#endif
#endif
