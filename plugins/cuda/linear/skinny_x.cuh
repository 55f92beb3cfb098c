/* How x reaches the tensor cores in skinny: through a window in shared memory, with a line of
 * 16-bit elements for each token.
 *
 * The consumers fill the window at the start, and with few tokens it holds the block's whole part
 * of K. Only then can x be rounded from f32, or normalised: the norm's weight is applied here, and
 * its scale to the sums at the end. Otherwise the producers refill it in step with the weights. */
#pragma once

#include "skinny_share.cuh"

/* Eight elements of T or of f32, as they were loaded. */
template <class T> struct Eight {
    Pack<uint32_t, 4> words[2] = {};

    DEVICE void load(const char *row, opdock_type type, int k) {
        if (type == OPDOCK_F32) {
            EACH (half, 2)
                words[half] = load_at<Pack<uint32_t, 4>>(row + 4 * k + 16 * half);
        } else {
            words[0] = load_at<Pack<uint32_t, 4>>(row + 2 * k);
        }
    }

    DEVICE float at(opdock_type type, int i) const {
        return type == OPDOCK_F32
                   ? __uint_as_float(words[i / 4].at[i % 4])
                   : static_cast<float>(from_bits<T>(words[0].at[i / 2] >> i % 2 * 16));
    }
};

/* A thread's part in filling the window. A team of threads takes each token. */
template <class T> struct XWindow {
    const Share &share;
    const skinny_args &args = share.args;
    const int token = threadIdx.x >> args.cut.team_log2;
    const int step = 8 << args.cut.team_log2;
    /* The thread's first element. A team that has no token starts past every end. */
    const int own = token < share.tokens ? 8 * threadIdx.x & (step - 1) : INT32_MAX / 2;
    const char *row = share.x_of(token);
    const int line = args.memory.x_start + token * args.memory.x_pitch;

    /* Asks for what only L2 may have before the previous kernel ends. */
    DEVICE void prefetch_norm_weight() const {
        const operand &weight = args.norm_weight;
        const int bytes = args.normalises ? share.depth() * (weight.type == OPDOCK_F32 ? 4 : 2) : 0;
        const int at = (blockIdx.x * SKINNY_THREADS + threadIdx.x) * 32;
        if (blockIdx.x < 1024 && at < bytes)
            prefetch_to_l2(weight.first + at);
    }

    /* Leaves the sum of each warp's or team's squares where its first thread's would be. */
    template <opdock_type TYPE, bool NORMALISES>
    DEVICE void fill_rounded(int first_k, int length) const {
        constexpr int BATCH = NORMALISES ? 2 : 4;
        const operand &norm = args.norm_weight;
        const int live = min(length, share.depth() - first_k);
        const float offset = args.weight_offset;
        float squares = 0;
#pragma unroll 1
        for (int k = own; k < length; k += BATCH * step) {
            Eight<T> x[BATCH], weights[BATCH];
            EACH (i, BATCH)
                if (k + i * step < live) {
                    x[i].load(row, TYPE, first_k + k + i * step);
                    if constexpr (NORMALISES)
                        weights[i].load(norm.first, norm.type, first_k + k + i * step);
                }
            EACH (i, BATCH) {
                if (k + i * step >= length)
                    break;
                float weighted[8];
                EACH (j, 8) {
                    const float element = x[i].at(TYPE, j);
                    squares += element * element;
                    weighted[j] =
                        NORMALISES ? element * (weights[i].at(norm.type, j) + offset) : element;
                }
                Pack<uint32_t, 4> pairs;
                EACH (j, 4)
                    pairs.at[j] = pack_pair<T>(weighted[2 * j], weighted[2 * j + 1]);
                store_at(share.shared + line + 2 * (k + i * step), pairs);
            }
        }
        if constexpr (NORMALISES)
            store_at(share.shared + args.memory.squares_start + threadIdx.x * sizeof(float),
                     sum_lanes(squares, 1 << args.cut.team_log2));
    }

    DEVICE void fill(int first_k, int length) const {
        const int live = share.depth() - first_k;
        for (int k = own; k < length; k += step)
            copy_chunk_if<true>(true, k < live, shared_address(share.shared) + line + 2 * k,
                                row + 2 * (first_k + k));
        close_copies();
    }
};
