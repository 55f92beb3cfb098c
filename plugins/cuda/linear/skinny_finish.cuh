/* The end of skinny. Each warp puts its sums in shared memory, as [depth warp][token][row], and the
 * threads of the whole cluster then share the results among them, four columns at a time. */
#pragma once

#include "activation.cuh"
#include "cluster.cuh"
#include "norm/inverse_rms.cuh"
#include "ring_barriers.cuh"
#include "skinny_share.cuh"

DEVICE float *sums_of(const Share &share) {
    return reinterpret_cast<float *>(share.shared + share.args.memory.sums_start);
}

template <int OCTETS>
DEVICE void put_sums(const Share &share, int tile, const float (&sums)[OCTETS][4]) {
    const int pitch = share.args.memory.sums_pitch;
    const int tokens = share.column_of(tile) < share.columns ? share.tokens - lane() % 4 * 2 : 0;
    float *first = sums_of(share) +
                   (share.depth_warp(threadIdx.x / 32) * share.tokens + lane() % 4 * 2) * pitch +
                   tile * TILE_ROWS + lane() / 4;
    EACH (octet, OCTETS)
        EACH (i, 4)
            if (8 * octet + i % 2 < tokens)
                first[(8 * octet + i % 2) * pitch + i / 2 * 8] = sums[octet][i];
}

/* For each of `firsts`, adds `count` packs that are `step` floats apart, in each block of the
 * cluster. There is at most one for each warp. A loop's branches would take longer than the loads.
 */
template <int N, int BATCH>
DEVICE Pack<float, N * BATCH> sum_parts(const Share &share, const float *const (&firsts)[BATCH],
                                        int count, int step) {
    const int parts_log2 = share.args.cut.parts_log2;
    Pack<float, N *BATCH> sums = {};
    const auto add = [&](auto at_once, int all, auto place_of) {
        constexpr int AT_ONCE = decltype(at_once)::value;
        int done = 0;
#pragma unroll 1
        do {
            Pack<float, N> packs[AT_ONCE][BATCH] = {};
            EACH (k, AT_ONCE)
                EACH (j, BATCH)
                    if (k == 0 || done + k < all)
                        packs[k][j] = *reinterpret_cast<const Pack<float, N> *>(
                            place_of(firsts[j], done + k));
            EACH (k, AT_ONCE)
                EACH (i, N * BATCH)
                    sums.at[i] += packs[k][i / N].at[i % N];
        } while ((done += AT_ONCE) < all);
    };
    if (parts_log2 == 0)
        add(std::integral_constant<int, (BATCH == 1 ? SKINNY_WARPS : 1)>{}, count,
            [&](const float *first, int i) { return first + i * step; });
    else
        add(std::integral_constant<int, (BATCH == 1 ? SKINNY_WARPS : 2)>{}, count << parts_log2,
            [&](const float *first, int i) {
                return in_cluster_block(first + (i >> parts_log2) * step,
                                        i & ((1 << parts_log2) - 1));
            });
    return sums;
}

DEVICE float norm_scale(const Share &share, int token) {
    const skinny_args &args = share.args;
    const auto *squares = reinterpret_cast<float *>(share.shared + args.memory.squares_start);
    const int team = 1 << args.cut.team_log2;
    const float *const firsts[] = {squares + token * team};
    return inverse_rms(sum_parts<1>(share, firsts, max(team / 32, 1), 32).at[0], share.depth(),
                       args.eps);
}

/* Where a thread's four results of a token lie in a tensor, and how many of them exist. */
struct Place {
    char *first;
    int count;
};

/* A bias or the residual of four results. It stays as it was loaded until it is added, so that
 * nothing waits for the load before then. */
struct Term {
    uint32_t bits[4] = {};

    DEVICE void load(const operand &tensor, Place place) {
        EACH (i, 4) {
            if (i < place.count && tensor.type == OPDOCK_F32)
                bits[i] = load_at<uint32_t>(place.first + i * tensor.column_stride);
            else if (i < place.count)
                bits[i] = load_at<uint16_t>(place.first + i * tensor.column_stride);
        }
    }

    DEVICE void add_to(float *y, const operand &tensor) const {
        EACH (i, 4)
            y[i] += tensor.type == OPDOCK_F16
                        ? static_cast<float>(from_bits<__half>(bits[i]))
                        : __uint_as_float(bits[i] << (tensor.type == OPDOCK_F32 ? 0 : 16));
    }
};

template <class Element> DEVICE Pack<Element, 4> rounded_quad(const float *y) {
    Pack<Element, 4> four;
    EACH (i, 4)
        four.at[i] = Element(y[i]);
    return four;
}

/* The producers have ended, so the cluster's barriers count only these threads.
 * A thread keeps its columns as it goes through its tokens, BATCH at a time to spread the cost of
 * the branches. The result is T, or f32. */
template <class T, int BATCH> struct Finish {
    using Results = Pack<float, 4 * BATCH>;

    const Share &share;
    const skinny_args &args = share.args;
    const int column_step = 4 << args.cut.quads_log2;
    const int token_step = SKINNY_THREADS >> args.cut.quads_log2 << args.cut.parts_log2;
    const int first_token =
        (threadIdx.x >> args.cut.quads_log2 << args.cut.parts_log2) + share.part;
    int column = 4 * threadIdx.x & (column_step - 1);
    Term biases[2], residuals[BATCH];

    DEVICE explicit Finish(const Share &own) : share(own) {}

    DEVICE Place place_in(const operand &tensor, int row, bool exists) const {
        return {tensor.first + row * tensor.row_stride +
                    (share.first_column + column) * tensor.column_stride,
                exists ? share.columns - column : 0};
    }

    DEVICE Place place_of(const operand &tensor, int token) const {
        return place_in(tensor, share.row_of(token), token < share.tokens);
    }

    DEVICE void load_residuals(int token) {
        EACH (j, BATCH)
            residuals[j].load(args.residual, place_of(args.residual, token + j * token_step));
    }

    DEVICE void load_first_terms() {
        if (args.biases->first)
            EACH (i, 2)
                biases[i].load(args.biases[i], place_in(args.biases[i], share.expert,
                                                        share.expert >= 0 && args.biases[i].first));
        if (args.residual.first)
            load_residuals(first_token);
    }

    /* A token past the last repeats that one. */
    DEVICE Results product(int token, int second, const float (&scales)[BATCH]) const {
        const int pitch = args.memory.sums_pitch;
        const int tile = (column / TILE_ROWS << args.gate_log2) + second;
        const float *firsts[BATCH];
        EACH (j, BATCH)
            firsts[j] = sums_of(share) + min(token + j * token_step, share.tokens - 1) * pitch +
                        tile * TILE_ROWS + column % TILE_ROWS;
        Results y = sum_parts<4>(share, firsts, share.depth_warps(), share.tokens * pitch);
        EACH (i, 4 * BATCH)
            y.at[i] *= scales[i / 4];
        if (args.biases[second].first)
            EACH (j, BATCH)
                biases[second].add_to(y.at + 4 * j, args.biases[second]);
        return y;
    }

    template <class Element> DEVICE void store(int token, const Results &y) const {
        Place places[BATCH];
        EACH (j, BATCH)
            places[j] = place_of(args.out, token + j * token_step);
        if (args.out.in_quads) {
            EACH (j, BATCH)
                if (places[j].count)
                    store_at(places[j].first, rounded_quad<Element>(y.at + 4 * j));
            return;
        }
        EACH (i, 4 * BATCH)
            if (i % 4 < places[i / 4].count)
                store_at(places[i / 4].first + i % 4 * args.out.column_stride, Element(y.at[i]));
    }

    DEVICE void finish_tokens(int token, float sums_by) {
        float scales[BATCH];
        EACH (j, BATCH)
            scales[j] = sums_by;
        if constexpr (BATCH == 1) /* only the forms for up to 16 tokens take a norm */
            if (args.normalises)
                EACH (j, BATCH)
                    scales[j] *= norm_scale(share, min(token + j * token_step, share.tokens - 1));
        Results y = product(token, 0, scales);
        if (args.activation != OPDOCK_ACTIVATION_NONE)
            y = activated(y, args.activation);
        if (args.gate_log2) {
            const Results times = product(token, 1, scales);
            EACH (i, 4 * BATCH)
                y.at[i] *= times.at[i];
        }
        if (share.expert < 0)
            y = {};
        if (args.residual.first) {
            EACH (j, BATCH)
                residuals[j].add_to(y.at + 4 * j, args.residual);
            load_residuals(token + BATCH * token_step);
        }
        if (args.out.type == OPDOCK_F32)
            store<float>(token, y);
        else
            store<T>(token, y);
    }

    /* `sums_by` multiplies the sums. */
    DEVICE void run(float sums_by) {
        if (args.cut.parts_log2)
            sync_cluster();
        else
            sync_first<SKINNY_THREADS>();
#pragma unroll 1
        while (column < share.columns) {
#pragma unroll 1
            for (int token = first_token; token < share.tokens; token += BATCH * token_step)
                finish_tokens(token, sums_by);
            column += column_step;
            if (column < share.columns)
                load_first_terms();
        }
        if (args.cut.parts_log2) /* the others may still be reading this block's sums */
            meet_cluster();
    }
};
