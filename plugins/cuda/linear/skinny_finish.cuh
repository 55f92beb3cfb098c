/* The end of skinny. Each warp puts its sums in shared memory, as [depth warp][token][row], and the
 * threads of the whole cluster then share the results among them. */
#pragma once

#include "activation.cuh"
#include "cluster.cuh"
#include "norm/inverse_rms.cuh"
#include "skinny_share.cuh"

DEVICE int sums_pitch(const skinny_args &args) {
    return (args.cut.columns << args.gate_log2) + SUMS_PADDING;
}

template <int OCTETS>
DEVICE void put_sums(const Share &share, int tile, const float (&sums)[OCTETS][4]) {
    const int pitch = sums_pitch(share.args);
    float *first = reinterpret_cast<float *>(share.ring) + share.depth_warp * share.tokens * pitch +
                   tile * TILE_ROWS + lane() / 4;
    EACH (octet, OCTETS)
        EACH (i, 4) {
            const int token = 8 * octet + lane() % 4 * 2 + i % 2;
            if (token < share.tokens)
                first[token * pitch + i / 2 * 8] = sums[octet][i];
        }
}

/* One of the block's results, which are numbered in row-major order. */
struct Result {
    int token, column;

    DEVICE bool exists(const Share &share) const {
        return token < share.tokens && share.first_column + column < share.args.weights->rows;
    }
    DEVICE char *in(const Share &share, const operand &tensor) const {
        return tensor.first + (share.first_token + token) * tensor.row_stride +
               (share.first_column + column) * tensor.column_stride;
    }
};

DEVICE Result result_at(const Share &share, uint32_t index) {
    const uint32_t token = index / share.args.cut.columns;
    return {static_cast<int>(token), static_cast<int>(index - token * share.args.cut.columns)};
}

DEVICE uint32_t first_index(const Share &share) {
    return share.part * blockDim.x + threadIdx.x;
}

DEVICE Result first_result(const Share &share) {
    return result_at(share, first_index(share));
}

/* What is added to a result. Those of a thread's first one are loaded before the sums are made. */
struct Terms {
    float biases[2], residual;
};

DEVICE Terms load_terms(const Share &share, Result result) {
    const auto term = [&](const operand &tensor) {
        return tensor.first && result.exists(share)
                   ? load_float<float>(result.in(share, tensor), tensor.type)
                   : 0;
    };
    return {{term(share.args.biases[0]), term(share.args.biases[1])}, term(share.args.residual)};
}

/* Adds `count` numbers, `step` apart, in each block of the cluster. */
DEVICE float sum_parts(const Share &share, const float *first, int count, int step) {
    float sum = 0;
#pragma unroll 1
    for (int part = 0; part < share.args.cut.parts; part++) {
        const float *theirs = share.args.cut.parts > 1 ? in_cluster_block(first, part) : first;
#pragma unroll 4
        for (int i = 0; i < count; i++)
            sum += theirs[i * step];
    }
    return sum;
}

DEVICE void finish(const Share &share, float own_squares, Terms terms) {
    const skinny_args &args = share.args;
    const skinny_cut &cut = args.cut;
    const int pitch = sums_pitch(args);
    float *squares = reinterpret_cast<float *>(share.ring + args.memory.squares_start);
    if (args.norm_weight.first)
        squares[threadIdx.x] = sum_lanes(own_squares, 1 << cut.team_log2);
    if (cut.parts > 1)
        sync_cluster();
    else
        __syncthreads();

    const uint32_t results = share.tokens * cut.columns;
    for (uint32_t index = first_index(share); index < results; index += cut.parts * blockDim.x) {
        const Result result = result_at(share, index);
        if (!result.exists(share))
            continue;
        if (index != first_index(share))
            terms = load_terms(share, result);
        float scale = 1;
        if (args.norm_weight.first)
            scale = inverse_rms(sum_parts(share, squares + (result.token << cut.team_log2),
                                          max((1 << cut.team_log2) / 32, 1), 32),
                                args.weights->depth, args.eps);
        const auto product = [&](int second) {
            const int tile = (result.column / TILE_ROWS << args.gate_log2) + second;
            const float *first = reinterpret_cast<float *>(share.ring) + result.token * pitch +
                                 tile * TILE_ROWS + result.column % TILE_ROWS;
            return sum_parts(share, first, cut.depth_warps, share.tokens * pitch) * scale +
                   terms.biases[second];
        };
        float y = activated(Pack<float, 1>{{product(0)}}, args.activation).at[0];
        if (args.gate_log2)
            y *= product(1);
        store_float(result.in(share, args.out), args.out.type, y + terms.residual);
    }
    if (cut.parts > 1) /* the others may still be reading this block's sums */
        meet_cluster();
}
