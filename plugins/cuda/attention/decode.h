/* The decoding kernels' arguments, which extend those of kernel_args.h. A unit is one strip of one
 * key head's rows, and cut.blocks is the most strips that a head has. */
#ifndef OPDOCK_CUDA_ATTENTION_DECODE_H
#define OPDOCK_CUDA_ATTENTION_DECODE_H

#include "kernel_args.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { DECODE_MAX_WARPS = 8 };

/* The size of a row's partial result, in a kernel for so many features. */
OPDOCK_ON_BOTH int32_t decode_partial_bytes(int32_t width) {
    return (width + 4) * (int32_t)sizeof(float);
}

/* ---- decode.cu ---- */

enum { DECODE_KEYS = 64 }; /* of a warp's tile */

/* What a spare block tells the joining kernel. `parts` is 0 but in a unit's first spare block. */
struct decode_split {
    int32_t unit, parts;
};

/* Without spare blocks, each unit has cut.parts blocks. With them it has one, and the units with
 * the most keys get more from the spare ones that follow. base.partials then has room for two
 * blocks for each of those. */
struct decode_args {
    struct attention_args base;
    struct decode_split *splits;
    int32_t units, unit_rows, spare_blocks;
    uint32_t early_blocks; /* so many may start before the previous kernel ends, and prefetch */
    int32_t warp_bytes;    /* of shared memory */
    /* A part should have about 1 / `wanted_parts` of all tiles, within these bounds. */
    float wanted_parts;
    int32_t least_part_tiles, most_part_tiles;
};

/* Gives `threads` and `shared_bytes` for one warp. */
struct attention_kernel decode_kernel_for(const struct attention_args *args, bool plain);
/* It has a block for each spare block, or else for each unit, and a warp for each row. */
const void *decode_join_kernel(int32_t width);

/* ---- decode_cluster.cu, which takes attention_args, with cut.parts blocks to a cluster ---- */

enum { CLUSTER_ROWS = 8, CLUSTER_KEYS = 16, CLUSTER_MAX_BLOCKS = 8 };
/* So many leave a multiprocessor the registers for a block of the product that follows. */
enum { CLUSTER_MAX_WARPS = 4 };

/* Gives `threads` and `shared_bytes` for one warp. */
struct attention_kernel decode_cluster_kernel_for(const struct attention_args *args);

#ifdef __cplusplus
}
#endif
#endif
