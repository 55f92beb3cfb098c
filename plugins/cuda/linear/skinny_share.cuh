/* The share of a call that a block of skinny has, and each of its warps. */
#pragma once

#include "instructions.cuh"
#include "kernel_args.h"
#include "weights/chunk.cuh"

/* The blocks of a cluster are adjacent, and so are the passes that read the same weights. */
struct Share {
    const skinny_args &args;
    char *shared = dynamic_shared();
    int part, first_token, tokens;
    int first_column, columns; /* of the result */
    int row_warp, depth_warp;

    DEVICE explicit Share(const skinny_args &all) : args(all) {
        const skinny_cut &cut = args.cut;
        const uint32_t cluster = blockIdx.x >> cut.parts_log2;
        const int band = cluster / cut.passes;
        part = blockIdx.x - (cluster << cut.parts_log2);
        first_token = (cluster - band * cut.passes) * cut.pass_tokens;
        tokens = min(static_cast<int>(args.tokens) - first_token, cut.pass_tokens);
        first_column = (band * cut.tiles + min(band, cut.longer)) * TILE_ROWS;
        columns = min((cut.tiles + (band < cut.longer)) * TILE_ROWS,
                      static_cast<int>(args.weights->rows) - first_column);
        depth_warp = threadIdx.x / 32 >> cut.row_warps_log2;
        row_warp = threadIdx.x / 32 - (depth_warp << cut.row_warps_log2);
    }

    DEVICE int depth() const {
        return static_cast<int>(args.weights->depth);
    }
    DEVICE int depth_warps() const {
        return SKINNY_WARPS >> args.cut.row_warps_log2;
    }

    /* With a gate, a block's tiles come from the two weights in turn. */
    DEVICE const planes &weight_of(int tile) const {
        return args.weights[tile & args.gate_log2];
    }
    /* Where the tile starts among the block's columns, or past them if the block has no such. */
    DEVICE int column_of(int tile) const {
        return (tile >> args.gate_log2) * TILE_ROWS;
    }
};
