/* rope and rope_put as most models call them: heads that are turned whole, and
 * are stored as they are, or from f32 in f16. The teams are those of rope.cu, and each lane has
 * exactly two packs of a head.
 *
 * In decoding, a call takes as long as its chain of cache misses. So this kernel has little code,
 * and issues all the loads of a round at once, a round before their use. */
#include "instructions.cuh"
#include "kernel_args.h"
#include "norm/inverse_rms.cuh"
#include "turns.cuh"

namespace {

constexpr int FEW_BLOCKS = 128; /* So few bring their small operands into L2 before they wait. */
constexpr int HEADS = ROPE_ROUND_HEADS;

template <class T, bool NORMS>
__global__ void __launch_bounds__(ROPE_THREADS, 8)
    plain_rope(const __grid_constant__ rope_args args) {
    constexpr int PACK = ROPE_PACK_BYTES / sizeof(T);
    using Floats = Pack<float, PACK>;
    using Head = Pack<Loaded<T, PACK>, 2>;
    const int team = 1 << args.team_log2, first = threadIdx.x & (team - 1);
    const uint32_t item = (blockIdx.x * blockDim.x + threadIdx.x) >> args.team_log2;
    const uint32_t whole = item / static_cast<uint32_t>(args.teams);
    const int number = item - whole * static_cast<uint32_t>(args.teams);
    const int which =
        (number >= args.parts[ROPE_K].first_team) + (number >= args.parts[ROPE_V].first_team);
    const rope_part &part = args.parts[which];
    const int64_t token = min(int64_t{whole}, args.tokens - 1);
    const int first_head = (number - static_cast<int>(part.first_team)) * HEADS;
    const int step = static_cast<int>(part.teams) * HEADS; /* a round's heads lie together */
    const int heads = static_cast<int>(part.heads);
    /* The lane's first element, and the distance to its second pack. */
    const int own = first * PACK << args.interleaved, apart = args.interleaved ? PACK : team * PACK;
    const char *from = part.from.first + token * part.from.row;
    const auto load = [=](const char *head) {
        const char *at = head + own * sizeof(T);
        return Head{
            {load_at<Loaded<T, PACK>>(at), load_at<Loaded<T, PACK>>(at + apart * sizeof(T))}};
    };
    Head next[HEADS] = {}, weights = {};
    const auto load_round = [&](int start) {
        EACH (i, HEADS)
            if (start + i < heads)
                next[i] = load(from + (start + i) * part.from.head);
    };
    const char *frequencies_at = args.frequencies.first + first * sizeof(Floats);
    if (gridDim.x <= FEW_BLOCKS) {
        prefetch_to_l2(frequencies_at);
        prefetch_to_l2(args.positions.first + token * args.positions.stride);
        if (which != ROPE_Q)
            prefetch_to_l2(args.ids.first + token * args.ids.stride);
        if (NORMS && part.weight.first)
            EACH (half, 2)
                prefetch_to_l2(part.weight.first + (own + half * apart) * sizeof(T));
    }
    admit_next_kernel();
    await_previous_kernel(args);

    load_round(first_head);
    const auto frequencies = load_at<Floats>(frequencies_at);
    if (NORMS && part.weight.first)
        weights = load(part.weight.first);
    const int64_t position = load_index(args.positions, token);
    const int64_t row = which == ROPE_Q ? token : load_index(args.ids, token);
    const auto turns = Turns<float, PACK>::template of<sizeof(T) == 2>(
        static_cast<float>(position), frequencies, static_cast<float>(args.scale));
    const bool stores = whole < args.tokens && (which == ROPE_Q || (row >= 0 && row < args.slots));
    char *to = part.to.first + (stores ? row : 0) * part.to.row + own * part.to.feature;
#pragma unroll 1
    for (int start = first_head, left = args.rounds; left--; start += step) {
        Head now[HEADS];
        EACH (i, HEADS)
            now[i] = next[i];
        if (left)
            load_round(start + step);
        EACH (i, HEADS) {
            Floats x[2];
            float squares = 0;
            EACH (half, 2) {
                x[half] = now[i].at[half].numbers();
                EACH (j, PACK)
                    squares += x[half].at[j] * x[half].at[j];
            }
            if constexpr (NORMS) {
                const float scale =
                    inverse_rms(sum_lanes(squares, team), 2 * PACK * team, args.eps);
                const float offset = static_cast<float>(args.weight_offset);
                EACH (half, 2) {
                    const Floats by = weights.at[half].numbers();
                    EACH (j, PACK)
                        if (part.weight.first)
                            x[half].at[j] = x[half].at[j] * scale * (by.at[j] + offset);
                }
            }
            if (which != ROPE_V)
                turns.rotate(x, args.interleaved);
            const auto store_as = [&](auto element) {
                EACH (half, 2)
                    if (stores && start + i < heads)
                        store_at(to + (start + i) * part.to.head + half * apart * sizeof element,
                                 converted<decltype(element)>(x[half]));
            };
            if (sizeof(T) == sizeof(__half) || part.to_type == TYPE_OF<T>)
                store_as(T{});
            else
                store_as(__half{});
        }
    }
}

template <class T> const void *kernel_of(bool norms) {
    return reinterpret_cast<const void *>(norms ? &plain_rope<T, true> : &plain_rope<T, false>);
}

} // namespace

const void *plain_rope_kernel(opdock_type type, bool norms) {
    return type == OPDOCK_F32   ? kernel_of<float>(norms)
           : type == OPDOCK_F16 ? kernel_of<__half>(norms)
                                : kernel_of<__nv_bfloat16>(norms);
}
