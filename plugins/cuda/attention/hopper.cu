/* Attention on Hopper, for 16-bit types and up to 128 features.
 *
 * A block stays on its multiprocessor and works through items. One warp has TMA fetch Q, K and V
 * into rings in shared memory. The other warpgroups have 64 rows each, and take turns at the tensor
 * cores: in its turn one starts the scores of a tile and the sums of the tile before, and then does
 * the softmax while the others have theirs. Turns run on from one item into the next, so the tensor
 * cores do not wait while results are written. wgmma reads V in either order. */
#include "hopper_consumer.cuh"
#include "hopper_producer.cuh"

namespace {

template <class S>
__global__ void __launch_bounds__((S::CONSUMERS + 1) * WARPGROUP, 1)
    hopper_attention(const __grid_constant__ hopper_args hopper) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(8 * LINE_BYTES) char room[];
    auto &shared = *reinterpret_cast<typename S::Shared *>(room);
    /* The shuffle tells the compiler that it is the same in all lanes. */
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    if (threadIdx.x == 0) {
        shared.q_ring.start(S::WARPS);
        shared.ring.start(S::WARPS);
        shared.cut_short.start(1);
        publish_stores();
    }
    __syncthreads();
    await_previous_kernel();
    admit_next_kernel();
    if (warp < 4) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(S::PRODUCER_REGISTERS));
        if (warp == 0)
            Producer<S>{hopper, shared}.run();
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(S::CONSUMER_REGISTERS));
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

template <class T, class Mask> attention_kernel kernel_for(const attention_args *args) {
    if (args->plan.depth <= 64 && args->plan.value_depth <= 64)
        return args->v_transposed ? kernel_of<Shape<T, 64, true, Mask>>()
                                  : kernel_of<Shape<T, 64, false, Mask>>();
    return args->v_transposed ? kernel_of<Shape<T, 128, true, Mask>>()
                              : kernel_of<Shape<T, 128, false, Mask>>();
}

} // namespace

attention_kernel hopper_kernel_for(const attention_args *args, const opdock_job *) {
    return with_half_type(args->plan.type, [&](auto element) {
        using T = decltype(element);
        if (!args->mask_bytes)
            return kernel_for<T, void>(args);
        return args->mask_bytes == 1 ? kernel_for<T, uint8_t>(args) : kernel_for<T, T>(args);
    });
}
