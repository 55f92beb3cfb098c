/* The kernel of warps.cuh for many rows. Two strips to a warp halve the reads of shared memory,
 * where their sums fit in registers. */
#include "plugin.h"
#include "warps.cuh"

namespace {

template <class B>
__global__ void __launch_bounds__(B::THREADS) mma(const __grid_constant__ attention_args args) {
    extern __shared__ __align__(LINE_BYTES) char room[];
    B block{args, *reinterpret_cast<typename B::Shared *>(room)};
    block.attend_all(0, 1);
    block.finish();
}

template <class T, int WIDTH, int WARPS, int STRIPS>
attention_kernel kernel_of(const attention_args *args) {
    using B = Warps<T, WIDTH, WARPS, STRIPS>;
    return {reinterpret_cast<const void *>(&mma<B>),
            B::ROWS,
            WIDTH,
            KEYS,
            B::THREADS,
            B::shared_bytes(*args),
            2};
}

} // namespace

/* In 99 KiB, the widest tiles leave room for a mask only with half the rows. */
attention_kernel mma_kernel_for(const attention_args *args, const opdock_job *job) {
    return with_width(args, [&](auto element, auto width) {
        using T = decltype(element);
        constexpr int WIDTH = decltype(width)::value;
        if constexpr (WIDTH <= 128) {
            return kernel_of<T, WIDTH, 4, 2>(args);
        } else {
            const attention_kernel whole = kernel_of<T, WIDTH, 4, 1>(args);
            return whole.shared_bytes <= block_shared_limit(job) ? whole
                                                                 : kernel_of<T, WIDTH, 2, 1>(args);
        }
    });
}
