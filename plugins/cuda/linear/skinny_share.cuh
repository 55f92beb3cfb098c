/* The share of a call that a block and a warp of skinny have, and their lines in shared memory. */
#pragma once

#include "instructions.cuh"
#include "kernel_args.h"
#include "weights/chunk.cuh"

/* The blocks of a cluster are adjacent, and so are the passes that read the same weights. */
struct Share {
    const skinny_args &args;
    char *ring = dynamic_shared();
    int part, tokens;
    int64_t first_token, first_column;
    int row_warp, depth_warp;

    DEVICE explicit Share(const skinny_args &all) : args(all) {
        const skinny_cut &cut = args.cut;
        const uint32_t cluster = blockIdx.x / cut.parts;
        part = blockIdx.x % cut.parts;
        first_token = int64_t{cluster % cut.passes} * cut.pass_tokens;
        tokens = static_cast<int>(min(args.tokens - first_token, int64_t{cut.pass_tokens}));
        first_column = int64_t{cluster / cut.passes} * cut.columns;
        row_warp = threadIdx.x / 32 % cut.row_warps;
        depth_warp = threadIdx.x / 32 / cut.row_warps;
    }

    /* With a gate, a block's tiles come from the two weights in turn. */
    DEVICE const planes &weight_of(int tile) const {
        return args.weights[tile & args.gate_log2];
    }
    DEVICE int64_t first_row_of(int tile) const {
        return first_column + (tile >> args.gate_log2) * TILE_ROWS;
    }
};

/* In shared memory, an odd line has each two chunks of 16 bytes swapped. Four lanes read every
 * other chunk of a line, so two lines then fill the banks. */
DEVICE int swizzled(int offset, int line) {
    return offset ^ (line & 1) * 16;
}

/* Copies a chunk of 16 bytes. Only at the EDGE, where a stage passes the end of K, does `valid`
 * count: the bytes from there on become zeros. */
template <bool EDGE> DEVICE void fetch_chunk(uint32_t to, const char *from, int valid) {
    if constexpr (EDGE)
        copy_chunk(to, from, min(max(valid, 0), 16));
    else
        copy_whole_chunk(to, from);
}

/* The lane's 16 elements of a chunk's depth, from a line of 16-bit elements. */
DEVICE Pack<uint32_t, 8> load_lane_elements(const char *line_start, int line, int chunk) {
    const int own = lane() % 4 * 2 * LANE_DEPTH;
    Pack<uint32_t, 8> pairs;
    EACH (half, 2) {
        const auto four = load_at<Pack<uint32_t, 4>>(line_start + swizzled(own + 16 * half, line) +
                                                     chunk * 2 * CHUNK_DEPTH);
        EACH (i, 4)
            pairs.at[4 * half + i] = four.at[i];
    }
    return pairs;
}
