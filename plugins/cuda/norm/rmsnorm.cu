/* rmsnorm. A team of threads takes a row: a part of a warp, a warp, or the whole block. Each thread
 * keeps its first few packs in registers while the team sums the squares, so only the rest of a
 * very long row is read twice. */
#include "floats.cuh"
#include "inverse_rms.cuh"
#include "kernel_args.h"

namespace {

template <class Real> DEVICE Real sum_team(Real value, int team) {
    __shared__ Real warp_sums[NORM_MAX_TEAM / 32];
    value = sum_lanes(value, team);
    if (team <= 32)
        return value;
    if (lane() == 0)
        warp_sums[threadIdx.x / 32] = value;
    __syncthreads();
    return sum_lanes(warp_sums[lane() % (team / 32)], team / 32);
}

template <class T, int PACK>
DEVICE Pack<RealFor<T>, PACK> weights_of(const rmsnorm_args &args, int64_t pack) {
    using Real = RealFor<T>;
    const char *at = args.weight + pack * PACK * args.weight_stride;
    const auto offset = static_cast<Real>(args.weight_offset);
    Pack<Real, PACK> weights;
    if (args.weight_in_packs) {
        const auto stored = load_at<Pack<T, PACK>>(at);
        EACH (i, PACK)
            weights.at[i] = static_cast<Real>(stored.at[i]) + offset;
        return weights;
    }
    EACH (i, PACK)
        weights.at[i] =
            args.weight ? load_float<Real>(at + i * args.weight_stride, args.weight_type) + offset
                        : 1;
    return weights;
}

template <class T, int PACK>
__global__ void __launch_bounds__(NORM_MAX_TEAM, 2)
    rmsnorm(const __grid_constant__ rmsnorm_args args) {
    using Real = RealFor<T>;
    using Elements = Pack<T, PACK>;
    const row_batch &batch = args.batch;
    const int team = 1 << args.team_log2;
    const int64_t row = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> args.team_log2;
    const int64_t packs = row < batch.rows ? args.width / PACK : 0;
    const int first = threadIdx.x & (team - 1);
    const auto starts = row_starts(batch, min(row, batch.rows - 1));
    const auto load = [&](int64_t pack) {
        return load_at<Elements>(starts.at[NORM_X] + pack * PACK * batch.column_strides[NORM_X]);
    };
    admit_next_kernel();
    await_previous_kernel();

    Elements held[NORM_HELD_PACKS];
    EACH (j, NORM_HELD_PACKS)
        if (first + j * team < packs)
            held[j] = load(first + j * team);
    const auto each_pack = [&](auto visit) {
        EACH (j, NORM_HELD_PACKS)
            if (first + j * team < packs)
                visit(first + j * team, held[j]);
        for (int64_t pack = first + NORM_HELD_PACKS * team; pack < packs; pack += team)
            visit(pack, load(pack));
    };

    Real squares = 0;
    each_pack([&](int64_t, Elements x) {
        EACH (i, PACK)
            squares += static_cast<Real>(x.at[i]) * static_cast<Real>(x.at[i]);
    });
    const Real scale = inverse_rms(sum_team(squares, team), args.width, args.eps);
    each_pack([&](int64_t pack, Elements x) {
        const auto weights = weights_of<T, PACK>(args, pack);
        EACH (i, PACK)
            x.at[i] = static_cast<T>(static_cast<Real>(x.at[i]) * scale * weights.at[i]);
        store_at(starts.at[NORM_OUT] + pack * PACK * batch.column_strides[NORM_OUT], x);
    });
}

} // namespace

const void *rmsnorm_kernel(opdock_type type, bool wide) {
    return with_float_type(type, [wide](auto element) {
        using T = decltype(element);
        return wide ? reinterpret_cast<const void *>(&rmsnorm<T, NORM_PACK_BYTES / sizeof(T)>)
                    : reinterpret_cast<const void *>(&rmsnorm<T, 1>);
    });
}
