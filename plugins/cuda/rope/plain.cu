/* rope and rope_put as most models call them: heads that are turned whole, and
 * are stored as they are, or from f32 in f16. The teams are those of rope.cu, and each lane has
 * exactly two packs of a head.
 *
 * In decoding, a call takes as long as its chain of cache misses. So this kernel has little code,
 * and issues all the loads of a round at once, a round before their use. */
#include "instructions.cuh"
#include "kernel_args.h"
#include "norm/inverse_rms.cuh"
#include "raw_index.cuh"
#include "turns.cuh"

namespace {

constexpr int FEW_BLOCKS = 32; /* So few bring their small operands into L2 before they wait. */
constexpr int HEADS = ROPE_ROUND_HEADS;

template <class T, rope_work WORK, bool INTERLEAVED>
__global__ void __launch_bounds__(ROPE_THREADS, 8)
    plain_rope(const __grid_constant__ rope_args args) {
    constexpr bool NORMS = WORK == NORMS_AND_PUTS;
    constexpr int PACK = ROPE_PACK_BYTES / sizeof(T);
    using Floats = Pack<float, PACK>;
    using Head = Pack<Loaded<T, PACK>, 2>;
    admit_next_kernel();
    const int team = 1 << args.team_log2, first = threadIdx.x & (team - 1);
    const uint32_t item = (blockIdx.x * blockDim.x + threadIdx.x) >> args.team_log2;
    const uint32_t whole = item / static_cast<uint32_t>(args.teams);
    const int number = item - whole * static_cast<uint32_t>(args.teams);
    const int which = WORK == TURNS ? ROPE_Q
                                    : (number >= args.parts[ROPE_K].first_team) +
                                          (number >= args.parts[ROPE_V].first_team);
    const rope_part &part = args.parts[which];
    const int64_t token = min(int64_t{whole}, args.tokens - 1);
    const int first_head = (number - static_cast<int>(part.first_team)) * HEADS;
    const int step = static_cast<int>(part.teams) * HEADS; /* a round's heads lie together */
    const int heads = static_cast<int>(part.heads);
    /* The lane's first element, and the distance to its second pack. */
    const int own = first * PACK << INTERLEAVED, apart = INTERLEAVED ? PACK : team * PACK;
    const char *from = part.from.first + token * part.from.row;
    const auto load = [=](const char *head) {
        const char *at = head + own * sizeof(T);
        return Head{
            {load_at<Loaded<T, PACK>>(at), load_at<Loaded<T, PACK>>(at + apart * sizeof(T))}};
    };
    const auto prefetch = [=](const char *head) {
        EACH (half, 2)
            prefetch_to_l2(head + (own + half * apart) * sizeof(T));
    };
    Head next[HEADS] = {}, weights = {};
    const auto load_round = [&](int start) {
        EACH (i, HEADS)
            if (start + i < heads)
                next[i] = load(from + (start + i) * part.from.head);
    };
    const char *frequencies_at = args.frequencies.first + first * sizeof(Floats);
    const char *position_at = args.positions.first + token * args.positions.stride;
    const char *id_at = args.ids.first + token * args.ids.stride;
    if (gridDim.x <= FEW_BLOCKS) {
        prefetch_to_l2(frequencies_at);
        prefetch_to_l2(position_at);
        if (which != ROPE_Q)
            prefetch_to_l2(id_at);
        if (NORMS && part.weight.first)
            prefetch(part.weight.first);
    }
    if (blockIdx.x < args.early_blocks)
        EACH (i, HEADS)
            if (first_head + i < heads)
                prefetch(from + (first_head + i) * part.from.head);
    await_previous_kernel(args);

    load_round(first_head);
    const auto frequencies = load_at<Floats>(frequencies_at);
    if (NORMS && part.weight.first)
        weights = load(part.weight.first);
    const bool long_positions = args.positions.type == OPDOCK_I64;
    const bool long_ids = args.ids.type == OPDOCK_I64;
    const int64_t position =
        RawIndex::load<true>(position_at, long_positions).value(long_positions);
    const int64_t row =
        which == ROPE_Q ? token : RawIndex::load<true>(id_at, long_ids).value(long_ids);
    const auto turns = Turns<float, PACK>::template of<sizeof(T) == 2>(
        static_cast<float>(position), frequencies, static_cast<float>(args.scale));
    const bool stores = whole < args.tokens && (which == ROPE_Q || (row >= 0 && row < args.slots));
    char *to = part.to.first + (stores ? row : 0) * part.to.row + own * part.to.feature;
    const int rounds = WORK == TURNS && sizeof(T) == 2 ? 1 : args.rounds; /* see `rounds_for` */
#pragma unroll 1
    for (int start = first_head, left = rounds; left--; start += step) {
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
                turns.rotate(x, INTERLEAVED);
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

template <class T, rope_work WORK> const void *kernel_of(bool interleaved) {
    return reinterpret_cast<const void *>(interleaved ? &plain_rope<T, WORK, true>
                                                      : &plain_rope<T, WORK, false>);
}

template <class T> const void *kernel_for(rope_work work, bool interleaved) {
    return work == TURNS  ? kernel_of<T, TURNS>(interleaved)
           : work == PUTS ? kernel_of<T, PUTS>(interleaved)
                          : kernel_of<T, NORMS_AND_PUTS>(interleaved);
}

} // namespace

const void *plain_rope_kernel(opdock_type type, rope_work work, bool interleaved) {
    return type == OPDOCK_F32   ? kernel_for<float>(work, interleaved)
           : type == OPDOCK_F16 ? kernel_for<__half>(work, interleaved)
                                : kernel_for<__nv_bfloat16>(work, interleaved);
}
