/* rope and rope_put. A team of lanes takes a few heads of one token, of q, k or v, two in a round.
 * A lane takes two packs of each at a time, which hold both halves of its pairs. It works out its
 * own sines while its first loads are in flight, and so needs no barrier. */
#include "fp8.cuh"
#include "kernel_args.h"
#include "norm/inverse_rms.cuh"
#include "turns.cuh"

namespace {

constexpr int HEADS = ROPE_ROUND_HEADS;

template <class T, int PACK> struct Heads {
    using Real = RealFor<T>;
    using Reals = Pack<Real, PACK>;

    const rope_args &args;
    const rope_part &part;
    const int64_t token;
    int64_t first_head;
    const int packs = part.features / PACK, turned = part.pairs / PACK;

    /* The lane's two packs. The second may lie past the end. */
    DEVICE int pack_of(int unit, int half) const {
        return unit < turned && !args.interleaved ? unit + half * turned : 2 * unit + half;
    }

    DEVICE bool has(int head, int pack) const {
        return pack < packs && first_head + head < part.heads;
    }

    DEVICE char *in(const heads &tensor, int64_t row, int head, int pack) const {
        return tensor.first + row * tensor.row + (first_head + head) * tensor.head +
               pack * (PACK * tensor.feature);
    }

    DEVICE Loaded<T, PACK> load(int head, int pack) const {
        Loaded<T, PACK> loaded = {};
        if (has(head, pack))
            loaded = load_at<Loaded<T, PACK>>(in(part.from, token, head, pack));
        return loaded;
    }

    /* The whole warp calls this. */
    DEVICE Pack<Real, HEADS> norm_scales(int first, int team) const {
        Pack<Real, HEADS> sums = {};
        for (int pack = first; pack < packs && part.weight.first; pack += team)
            EACH (head, HEADS) {
                const Reals x = load(head, pack).numbers();
                EACH (i, PACK)
                    sums.at[head] += x.at[i] * x.at[i];
            }
        EACH (head, HEADS)
            sums.at[head] = inverse_rms(sum_lanes(sums.at[head], team), part.features, args.eps);
        return sums;
    }

    DEVICE void normalise(Reals &x, int pack, Real scale) const {
        const Reals weights =
            load_floats<T, PACK>(part.weight, min(pack, packs - 1), args.weight_offset, 1);
        EACH (i, PACK)
            x.at[i] = x.at[i] * scale * weights.at[i];
    }

    DEVICE void store(char *to, Reals y) const {
        if (part.divisor != 1)
            EACH (i, PACK)
                y.at[i] /= static_cast<Real>(part.divisor);
        if (part.to_type == TYPE_OF<T>)
            return store_at(to, converted<T>(y));
        if (part.to_type == OPDOCK_F8E4M3 || part.to_type == OPDOCK_F8E5M2) {
            Pack<uint8_t, PACK> bytes;
            EACH (i, PACK)
                bytes.at[i] = to_fp8(static_cast<float>(y.at[i]), part.to_type);
            return store_at(to, bytes);
        }
        EACH (i, PACK)
            store_float(to + i * part.to.feature, part.to_type, y.at[i]);
    }
};

template <class T, int PACK>
__global__ void __launch_bounds__(ROPE_THREADS, 12) rope(const __grid_constant__ rope_args args) {
    const int team = 1 << args.team_log2, first = threadIdx.x & (team - 1);
    const int64_t item = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> args.team_log2;
    const int64_t whole = item / args.teams, number = item - whole * args.teams;
    const int which =
        (number >= args.parts[ROPE_K].first_team) + (number >= args.parts[ROPE_V].first_team);
    const rope_part &part = args.parts[which];
    Heads<T, PACK> own{args, part, min(whole, args.tokens - 1),
                       (number - part.first_team) * HEADS * args.rounds};
    admit_next_kernel();
    await_previous_kernel(args);

    const int64_t position = load_index(args.positions, own.token);
    const int64_t row = which == ROPE_Q ? own.token : load_index(args.ids, own.token);
    Turns<RealFor<T>, PACK> turns = {};
#pragma unroll 1
    for (int round = 0; round < args.rounds; round++, own.first_head += HEADS) {
        Pack<RealFor<T>, HEADS> scales = {};
        if (args.parts[ROPE_Q].weight.first || args.parts[ROPE_K].weight.first)
            scales = own.norm_scales(first, team);
#pragma unroll 1
        for (int unit = first; 2 * unit < own.packs && whole < args.tokens; unit += team) {
            Loaded<T, PACK> loaded[HEADS][2];
            EACH (head, HEADS)
                EACH (half, 2)
                    loaded[head][half] = own.load(head, own.pack_of(unit, half));
            if (unit < own.turned && (round == 0 || own.turned > team))
                turns = turns.of(static_cast<float>(position),
                                 load_floats<float, PACK>(args.frequencies, unit, 0, 0),
                                 static_cast<RealFor<T>>(args.scale));
            if (which != ROPE_Q && (row < 0 || row >= args.slots))
                break;
            EACH (head, HEADS) {
                Pack<RealFor<T>, PACK> x[2];
                EACH (half, 2) {
                    x[half] = loaded[head][half].numbers();
                    if (part.weight.first)
                        own.normalise(x[half], own.pack_of(unit, half), scales.at[head]);
                }
                if (unit < own.turned)
                    turns.rotate(x, args.interleaved);
                EACH (half, 2)
                    if (own.has(head, own.pack_of(unit, half)))
                        own.store(own.in(part.to, row, head, own.pack_of(unit, half)), x[half]);
            }
        }
    }
}

} // namespace

const void *rope_kernel(opdock_type type, bool wide) {
    return with_float_type(type, [wide](auto element) {
        using T = decltype(element);
        return wide ? reinterpret_cast<const void *>(&rope<T, ROPE_PACK_BYTES / sizeof(T)>)
                    : reinterpret_cast<const void *>(&rope<T, 1>);
    });
}
