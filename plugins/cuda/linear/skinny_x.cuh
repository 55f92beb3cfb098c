/* How x reaches the tensor cores in skinny.
 *
 * Most calls multiply its lines as they land. With a norm, or in f32, each stage of x is first
 * turned into 16 bits in a buffer of its own. A norm's scale is known only once all of x has
 * passed, so only its weight is applied here, and the scale multiplies the sums at the end. */
#pragma once

#include "skinny_share.cuh"

DEVICE int element_size(const operand &line) {
    return line.type == OPDOCK_F32 ? 4 : 2;
}

/* A thread's part in copying x. A team takes a token, and reads at least a cache line at once. */
struct XLines {
    const char *first; /* the row of its first token */
    int token;         /* past the last, if the team is wider than a line and has no need of it */

    static DEVICE int team_log2(const skinny_args &args) {
        return max(args.cut.team_log2, 3);
    }
    static DEVICE int own_bytes(const skinny_args &args) {
        return 16 * (threadIdx.x & ((1 << team_log2(args)) - 1));
    }

    DEVICE explicit XLines(const Share &share) {
        const skinny_args &args = share.args;
        token = kept(own_bytes(args) < args.memory.line_bytes ? threadIdx.x >> team_log2(args)
                                                              : MAX_PASS_TOKENS);
        first = kept(args.x.first + (share.first_token + token) * args.x.row_stride);
    }

    template <bool EDGE> DEVICE void fetch(const Share &share, uint32_t stage, int k) const {
        const skinny_args &args = share.args;
        const skinny_memory &memory = args.memory;
        const int valid = static_cast<int>(args.weights->depth) - k;
        const int teams = blockDim.x >> team_log2(args);
        const char *from = first + k * element_size(args.x);
#pragma unroll 1
        for (int line = token; line < share.tokens;
             line += teams, from += teams * args.x.row_stride)
#pragma unroll 1
            for (int at = own_bytes(args); at < memory.line_bytes; at += 16 << team_log2(args))
                fetch_chunk<EDGE>(stage + line * memory.line_bytes + swizzled(at, line), from + at,
                                  valid * element_size(args.x) - at);
#pragma unroll 1
        for (int at = 16 * threadIdx.x; at < memory.norm_bytes; at += 16 * blockDim.x)
            fetch_chunk<EDGE>(stage + memory.norm_start + at,
                              args.norm_weight.first + k * element_size(args.norm_weight) + at,
                              valid * element_size(args.norm_weight) - at);
    }
};

/* Elements k to k + 7 of a line of T or of f32. */
template <class T>
DEVICE Pack<float, 8> load_eight(const char *line_start, opdock_type type, int line, int k) {
    Pack<float, 8> floats;
    if (type == OPDOCK_F32) {
        EACH (half, 2) {
            const auto four =
                load_at<Pack<float, 4>>(line_start + swizzled(4 * k + 16 * half, line));
            EACH (i, 4)
                floats.at[4 * half + i] = four.at[i];
        }
    } else {
        const auto halves = load_at<Pack<T, 8>>(line_start + swizzled(2 * k, line));
        EACH (i, 8)
            floats.at[i] = static_cast<float>(halves.at[i]);
    }
    return floats;
}

/* Returns the sum of the squares that this thread saw, all of which are of one token. */
template <class T> DEVICE float stage_x(const Share &share, const char *stage, int stage_depth) {
    const skinny_args &args = share.args;
    const skinny_memory &memory = args.memory;
    const int team = 1 << args.cut.team_log2;
    const int token = threadIdx.x >> args.cut.team_log2;
    float squares = 0;
    if (token >= share.tokens)
        return squares;
#pragma unroll 1
    for (int k = 8 * (threadIdx.x & (team - 1)); k < stage_depth; k += 8 * team) {
        auto x = load_eight<T>(stage + token * memory.line_bytes, args.x.type, token, k);
        if (args.norm_weight.first) {
            const auto weight =
                load_eight<T>(stage + memory.norm_start, args.norm_weight.type, 0, k);
            EACH (i, 8) {
                squares += x.at[i] * x.at[i];
                x.at[i] *= weight.at[i] + args.weight_offset;
            }
        }
        Pack<uint32_t, 4> pairs;
        EACH (i, 4)
            pairs.at[i] = pack_pair<T>(x.at[2 * i], x.at[2 * i + 1]);
        store_at(share.ring + memory.staged_start + 2 * token * stage_depth +
                     swizzled(2 * k, token),
                 pairs);
    }
    return squares;
}
