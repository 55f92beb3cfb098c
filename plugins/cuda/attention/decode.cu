/* The kernel of warps.cuh for few rows, where reading K and V is all the cost.
 *
 * A block has one strip of rows. Its warps take the tiles of keys by turns, each at its own pace
 * and with its own shared memory, and the first adds up what they made. */
#include "plugin.h"
#include "warps.cuh"

namespace {

constexpr int MAX_WARPS = 8;
/* A long head is split even on a full GPU, so that it does not finish long after the others. */
constexpr int WARP_TILES = 8;

template <class T, int WIDTH> using Warp = Warps<T, WIDTH, 1, 1>;

/* Takes the place of a warp's tile of K. */
template <int WIDTH> struct Handover {
    Softmax softmax[32];
    float4 sums[WIDTH / CHUNK][32];

    DEVICE void write(const Softmax &ended, const Strip<WIDTH> &own) {
        softmax[lane()] = ended;
        EACH (j, WIDTH / CHUNK)
            sums[j][lane()] = {own[j][0], own[j][1], own[j][2], own[j][3]};
    }

    DEVICE void add_to(Softmax &ended, Strip<WIDTH> &own, float late_scale) const {
        const float2 kept[2] = {ended.absorb(softmax[lane()], 0, late_scale),
                                ended.absorb(softmax[lane()], 1, late_scale)};
        EACH (j, WIDTH / CHUNK) {
            const float4 four = sums[j][lane()];
            const float given[4] = {four.x, four.y, four.z, four.w};
            EACH (i, 4)
                own[j][i] = own[j][i] * kept[i / 2].x + given[i] * kept[i / 2].y;
        }
    }
};

template <class T, int WIDTH>
__global__ void __launch_bounds__(32 * MAX_WARPS)
    decode(const __grid_constant__ attention_args args) {
    using W = Warp<T, WIDTH>;
    static_assert(sizeof(Handover<WIDTH>) <= sizeof(W::Shared::k));
    extern __shared__ __align__(LINE_BYTES) char room[];
    const auto shared_of = [&](int warp) {
        return reinterpret_cast<typename W::Shared *>(room + warp * W::shared_bytes(args));
    };
    const auto handover_of = [&](int warp) {
        return reinterpret_cast<Handover<WIDTH> *>(shared_of(warp)->k);
    };
    const int warps = blockDim.x / 32;
    /* The shuffle tells the compiler that it is the same in all lanes. */
    const int index = __shfl_sync(~0U, threadIdx.x / 32, 0);
    W warp{args, *shared_of(index)};
    warp.attend_all(index, warps);
    if (index)
        handover_of(index)->write(warp.softmax[0], warp.sums[0]);
    __syncthreads();
    if (index)
        return;
    for (int other = 1; other < warps; other++)
        handover_of(other)->add_to(warp.softmax[0], warp.sums[0], args.late_scale);
    warp.finish();
}

} // namespace

attention_kernel decode_kernel_for(const attention_args *args, const opdock_job *job) {
    return with_width(args, [&](auto element, auto width) {
        using W = Warp<decltype(element), width>;
        const opdock_attention_plan &plan = args->plan;
        const int bytes = W::shared_bytes(*args);
        const int64_t strips =
            plan.batches * plan.key_heads * ((plan.group * plan.queries - 1) / STRIP + 1);
        const int64_t blocks_per_sm = std::clamp<int64_t>(
            std::min(block_shared_limit(job), job->flags[FLAG_DECODE_BYTES]) / bytes, 1, MAX_WARPS);
        const int64_t tiles = (plan.keys + KEYS - 1) / KEYS;
        const int64_t filling = blocks_per_sm * opdock_cuda_of(job)->multiprocessors / strips;
        const int warps = static_cast<int>(std::clamp<int64_t>(
            std::max(std::min(filling, tiles), tiles / WARP_TILES), 1, blocks_per_sm));
        return attention_kernel{reinterpret_cast<const void *>(&decode<decltype(element), width>),
                                STRIP,
                                width,
                                KEYS,
                                32 * warps,
                                bytes * warps,
                                static_cast<int>(blocks_per_sm) / warps};
    });
}
