/* The end of skinny. Each warp puts its sums in shared memory, as [depth warp][token][row], and the
 * threads of the whole cluster then share the results among them, four columns at a time. */
#pragma once

#include "activation.cuh"
#include "cluster.cuh"
#include "norm/inverse_rms.cuh"
#include "skinny_share.cuh"

using Quad = Pack<float, 4>;

DEVICE float *sums_of(const Share &share) {
    return reinterpret_cast<float *>(share.shared + share.args.memory.sums_start);
}

template <int OCTETS>
DEVICE void put_sums(const Share &share, int tile, const float (&sums)[OCTETS][4]) {
    const int pitch = share.args.memory.sums_pitch;
    const int tokens = share.column_of(tile) < share.columns ? share.tokens - lane() % 4 * 2 : 0;
    float *first = sums_of(share) + (share.depth_warp * share.tokens + lane() % 4 * 2) * pitch +
                   tile * TILE_ROWS + lane() / 4;
    EACH (octet, OCTETS)
        EACH (i, 4)
            if (8 * octet + i % 2 < tokens)
                first[(8 * octet + i % 2) * pitch + i / 2 * 8] = sums[octet][i];
}

/* Four adjacent results of the block, of which `count` exist. */
struct Results {
    int token, column, count;

    DEVICE Results(const Share &share, uint32_t index) {
        const uint32_t quads = (share.columns + 3) / 4;
        token = index / quads;
        column = 4 * (index - token * quads);
        count = token < share.tokens ? min(share.columns - column, 4) : 0;
    }

    DEVICE char *in(const Share &share, const operand &tensor) const {
        return tensor.first + (share.first_token + token) * tensor.row_stride +
               (share.first_column + column) * tensor.column_stride;
    }
};

/* A bias or the residual of four results. It stays as it was loaded until it is added, so that
 * nothing waits for the load before then. */
struct Term {
    uint32_t bits[4] = {};

    DEVICE void load(const Share &share, const operand &tensor, Results results) {
        if (!tensor.first)
            return;
        const char *at = results.in(share, tensor);
        EACH (i, 4) {
            if (i < results.count && tensor.type == OPDOCK_F32)
                bits[i] = load_at<uint32_t>(at + i * tensor.column_stride);
            else if (i < results.count)
                bits[i] = load_at<uint16_t>(at + i * tensor.column_stride);
        }
    }

    DEVICE float at(const operand &tensor, int i) const {
        return tensor.type == OPDOCK_F16
                   ? static_cast<float>(from_bits<__half>(bits[i]))
                   : __uint_as_float(bits[i] << (tensor.type == OPDOCK_F32 ? 0 : 16));
    }
};

/* Those of a thread's first results are loaded before the sums are made. */
struct Terms {
    Results results;
    Term biases[2], residual;

    DEVICE Terms(const Share &share, uint32_t index) : results(share, index) {
        EACH (i, 2)
            biases[i].load(share, share.args.biases[i], results);
        residual.load(share, share.args.residual, results);
    }
};

DEVICE uint32_t first_index(const Share &share) {
    return (threadIdx.x / 32 << share.args.cut.parts_log2 | share.part) * 32 + lane();
}

/* Adds `count` packs, `step` floats apart, in each block of the cluster. */
template <int N>
DEVICE Pack<float, N> sum_parts(const Share &share, const float *first, int count, int step) {
    const int parts_log2 = share.args.cut.parts_log2;
    Pack<float, N> sum = {};
    const auto add = [&sum](const float *at) {
        const auto pack = *reinterpret_cast<const Pack<float, N> *>(at);
        EACH (i, N)
            sum.at[i] += pack.at[i];
    };
    if (parts_log2 == 0) {
#pragma unroll 4
        for (int i = 0; i < count; i++)
            add(first + i * step);
    } else {
#pragma unroll 4
        for (int i = 0; i < count << parts_log2; i++)
            add(in_cluster_block(first + (i >> parts_log2) * step, i & ((1 << parts_log2) - 1)));
    }
    return sum;
}

DEVICE float norm_scale(const Share &share, int token) {
    const skinny_args &args = share.args;
    const auto *squares = reinterpret_cast<float *>(share.shared + args.memory.squares_start);
    const int team = 1 << args.cut.team_log2;
    return inverse_rms(sum_parts<1>(share, squares + token * team, max(team / 32, 1), 32).at[0],
                       share.depth(), args.eps);
}

DEVICE void store_results(const Share &share, Results results, Quad y) {
    const operand &out = share.args.out;
    char *at = results.in(share, out);
    const auto store = [&](auto element) {
        using Element = decltype(element);
        Pack<Element, 4> four;
        EACH (i, 4)
            four.at[i] = Element(y.at[i]);
        if (results.count == 4 && out.column_stride == sizeof(Element) &&
            reinterpret_cast<uintptr_t>(at) % sizeof four == 0)
            return store_at(at, four);
        EACH (i, 4)
            if (i < results.count)
                store_at(at + i * out.column_stride, four.at[i]);
    };
    if (out.type == OPDOCK_BF16)
        store(__nv_bfloat16{});
    else if (out.type == OPDOCK_F16)
        store(__half{});
    else
        store(float{});
}

DEVICE void finish_results(const Share &share, const Terms &terms) {
    const skinny_args &args = share.args;
    const Results &results = terms.results;
    const int pitch = args.memory.sums_pitch;
    const float scale = args.normalises ? norm_scale(share, results.token) : 1;
    const auto product = [&](int second) {
        const int tile = (results.column / TILE_ROWS << args.gate_log2) + second;
        const float *first =
            sums_of(share) + results.token * pitch + tile * TILE_ROWS + results.column % TILE_ROWS;
        Quad y = sum_parts<4>(share, first, share.depth_warps(), share.tokens * pitch);
        EACH (i, 4)
            y.at[i] = y.at[i] * scale + terms.biases[second].at(args.biases[second], i);
        return y;
    };
    Quad y = activated(product(0), args.activation);
    const Quad times = args.gate_log2 ? product(1) : Quad{{1, 1, 1, 1}};
    EACH (i, 4)
        y.at[i] = y.at[i] * times.at[i] + terms.residual.at(args.residual, i);
    store_results(share, results, y);
}

DEVICE void finish(const Share &share, Terms terms) {
    const int parts_log2 = share.args.cut.parts_log2;
    if (parts_log2)
        sync_cluster();
    else
        __syncthreads();
#pragma unroll 1
    for (uint32_t index = first_index(share); terms.results.count;) {
        index += SKINNY_THREADS << parts_log2;
        const Terms next(share, index);
        finish_results(share, terms);
        terms = next;
    }
    if (parts_log2) /* the others may still be reading this block's sums */
        meet_cluster();
}
