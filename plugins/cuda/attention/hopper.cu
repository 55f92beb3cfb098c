/* Attention on Hopper, with products of 16 bits and up to 256 features.
 *
 * A block stays on its multiprocessor and works through items. Three warps have TMA fetch Q, K and
 * V into rings in shared memory. The other warpgroups have 64 rows each, and take turns at the
 * tensor cores: in its turn one starts the scores of a tile and the sums of the tile before, and
 * then does the softmax while the others have theirs. Turns run on from one item into the next, so
 * the tensor cores do not wait while results are written. wgmma reads V in either order. */
#include "hopper_consumer.cuh"
#include "hopper_loader.cuh"
#include "hopper_scheduler.cuh"

#include <opdock/sdk/integers.h>

namespace {

template <class S>
__global__ void __launch_bounds__((S::CONSUMERS + 1) * WARPGROUP, 1)
    hopper_attention(const __grid_constant__ hopper_args hopper) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(8 * LINE_BYTES) char room[];
    auto &shared = *reinterpret_cast<typename S::Shared *>(room);
    /* The shuffle tells the compiler that it is the same in all lanes. */
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (threadIdx.x >= 32 && threadIdx.x < 32 + MAPS)
        prefetch_map(hopper.maps[threadIdx.x - 32]);
    if (threadIdx.x == 0) {
        shared.q_ring.start(S::WARPS);
        shared.k_ring.start(S::WARPS);
        shared.v_ring.start(S::WARPS);
        shared.item_wanted.start(1);
        EACH (slot, S::ITEMS)
            shared.item_ready[slot].start(1);
        shared.cut_short.start(1);
        publish_stores();
    }
    __syncthreads();
    if (warp < 4) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(S::PRODUCER_REGISTERS));
        if (warp == 0) {
            Scheduler<S>{hopper, shared}.run();
            return;
        }
        await_previous_kernel();
        admit_next_kernel();
        if (warp == 1)
            Loader<S, false>{hopper, shared}.run();
        else if (warp == 2)
            Loader<S, true>{hopper, shared}.run();
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(S::CONSUMER_REGISTERS));
        await_previous_kernel();
        admit_next_kernel();
        Consumer<S>{hopper, shared, warp - 4}.run();
    }
#else
    (void)hopper;
    __trap(); /* hopper_available keeps calls away */
#endif
}

template <class S> attention_kernel kernel_of() {
    return {reinterpret_cast<const void *>(&hopper_attention<S>),
            S::ROWS,
            S::WIDTH,
            S::KEYS,
            (S::CONSUMERS + 1) * WARPGROUP,
            sizeof(typename S::Shared),
            1};
}

template <class T, int WIDTH> attention_kernel kernel_for(const attention_args *args, bool masked) {
    if constexpr (WIDTH <= HOPPER_NARROW)
        if (args->v_transposed)
            return masked ? kernel_of<Shape<T, WIDTH, true, WITH_MASK>>()
                          : kernel_of<Shape<T, WIDTH, true, USUAL>>();
    return masked            ? kernel_of<Shape<T, WIDTH, false, WITH_MASK>>()
           : args->caps_late ? kernel_of<Shape<T, WIDTH, false, WITH_CAP>>()
                             : kernel_of<Shape<T, WIDTH, false, USUAL>>();
}

/* For 64 features, whether blocks of 256 rows and tiles of 64 keys leave less padding. */
bool prefers_tall_blocks(const opdock_attention_plan &plan) {
    return 16 * round_up(plan.queries, 256) < 15 * round_up(plan.queries, 192);
}

} // namespace

attention_kernel hopper_kernel_for(const attention_args *args, const opdock_job *) {
    const int64_t features = most_of(args->plan.depth, args->plan.value_depth);
    const bool masked = args->mask_bytes || args->early_scale != 1 ||
                        (args->capped && (!args->caps_late || args->v_transposed));
    return with_half_type(args->product_type, [&](auto element) {
        using T = decltype(element);
        if (features <= 64 && !masked && !args->v_transposed && !args->caps_late &&
            prefers_tall_blocks(args->plan))
            return kernel_of<Shape<T, 64, false, TALL_BLOCKS>>();
        if (features <= 64)
            return kernel_for<T, 64>(args, masked);
        if (features <= 128)
            return kernel_for<T, 128>(args, masked);
        return features <= 192 ? kernel_for<T, 192>(args, masked)
                               : kernel_for<T, 256>(args, masked);
    });
}
