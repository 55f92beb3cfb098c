/* The kernel of warps.cuh for many rows. Two strips to a warp halve the reads of shared memory,
 * where their sums fit in registers. */
#include "warps.cuh"

namespace {

template <class T, int WIDTH> using Block = Warps<T, WIDTH, 4, (WIDTH > 128 ? 1 : 2)>;

template <class B>
__global__ void __launch_bounds__(B::THREADS) mma(const __grid_constant__ attention_work work) {
    extern __shared__ __align__(LINE_BYTES) char room[];
    B block{work, *reinterpret_cast<typename B::Shared *>(room)};
    block.attend_all(0, 1);
    block.finish();
}

} // namespace

attention_kernel mma_kernel_for(const attention_work *work, const opdock_job *) {
    return with_width(work, [&](auto element, auto width) {
        using B = Block<decltype(element), width>;
        return attention_kernel{reinterpret_cast<const void *>(&mma<B>),
                                B::ROWS,
                                width,
                                KEYS,
                                B::THREADS,
                                B::shared_bytes(*work),
                                2};
    });
}
