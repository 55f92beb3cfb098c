/* The step from a chunk's sums of products of bytes to sums in f32. */
#ifndef OPDOCK_CPU_LINEAR_SCALE_CHUNK_H
#define OPDOCK_CPU_LINEAR_SCALE_CHUNK_H

#include "lanes.h"

/* `offset` counts only with `has_offset`. */
INLINE vf32 add_scaled(vf32 sums, vi32 products, vf32 scale, vf32 offset, bool has_offset,
                       struct x_chunk x) {
    const vf32 whole = __builtin_convertvector(products, vf32);
    return vec_fma_f32(has_offset ? vec_fma_f32(whole, scale, offset * x.sum) : whole * scale,
                       splat(x.scale), sums);
}

#endif
