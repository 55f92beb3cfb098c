/* The share of a call that a block of skinny or wide has. */
#pragma once

#include "experts/groups.cuh"
#include "instructions.cuh"
#include "kernel_args.h"
#include "weights/chunk.cuh"

/* The blocks of a cluster are adjacent, and those that read the same weights are near. */
struct Share {
    const skinny_args &args;
    char *shared = dynamic_shared();
    int part, first_token, tokens;
    int expert = 0;            /* or -1 for an id out of range */
    int first_column, columns; /* of the result */

    DEVICE explicit Share(const skinny_args &all) : args(all) {
        const skinny_cut &cut = args.cut;
        const uint32_t cluster = blockIdx.x >> cut.parts_log2;
        int band = 0;
        if (args.has_ids) {
            const int number = cluster / cut.bands;
            if (!args.has_final_ids)
                await_previous_kernel(args);
            const expert_pass pass =
                number < cut.passes ? pass_of(args.groups, number) : expert_pass{};
            band = cluster - number * cut.bands;
            expert = pass.expert;
            first_token = pass.first;
            tokens = pass.count;
        } else {
            band = cut.passes > 1 ? cluster / cut.passes : cluster;
            first_token = (cluster - band * cut.passes) * cut.pass_tokens;
            tokens = min(args.tokens - first_token, cut.pass_tokens);
        }
        part = blockIdx.x - (cluster << cut.parts_log2);
        first_column = (band * cut.tiles + min(band, cut.longer)) * TILE_ROWS;
        columns = min((cut.tiles + (band < cut.longer)) * TILE_ROWS,
                      static_cast<int>(args.weights->rows) - first_column);
    }

    DEVICE bool is_empty() const {
        return columns <= 0 || tokens <= 0;
    }
    DEVICE int depth() const {
        return static_cast<int>(args.weights->depth);
    }
    DEVICE int depth_warps() const {
        return SKINNY_WARPS >> args.cut.row_warps_log2;
    }

    DEVICE int depth_warp(int warp) const {
        return warp >> args.cut.row_warps_log2;
    }
    /* The first of a warp's tiles, if each warp has `count` in a round. */
    DEVICE int first_tile(int round, int warp, int count) const {
        const int row_warps = 1 << args.cut.row_warps_log2;
        return (round * row_warps + (warp & (row_warps - 1))) * count;
    }

    /* The token's row of the result. One past the block's last gives that one's. */
    DEVICE int row_of(int token) const {
        const int place = first_token + min(token, tokens - 1);
        return args.has_ids ? pair_at(args.groups, place) : place;
    }
    DEVICE const char *x_of(int token) const {
        const int row = args.x_slots > 1 ? row_of(token) / args.x_slots : row_of(token);
        return args.x.first + row * args.x.row_stride;
    }

    /* Past seams, in bytes. */
    DEVICE int64_t shift_of(int row, int plane) const {
        return (row >= args.seams[0].row ? args.seams[0].shifts[plane] : 0) +
               (row >= args.seams[1].row ? args.seams[1].shifts[plane] : 0);
    }

    /* With a gate, a block's tiles come from the two weights in turn. */
    DEVICE int side_of(int tile) const {
        return tile & args.gate_log2;
    }
    /* Where the tile starts among the block's columns, or past them if the block has no such. */
    DEVICE int column_of(int tile) const {
        return (tile >> args.gate_log2) * TILE_ROWS;
    }
};
