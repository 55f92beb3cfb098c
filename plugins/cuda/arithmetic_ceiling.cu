/* Bare loops of multiplications and additions, whose throughput is the ceiling of an op that is
 * bound by arithmetic. Their operands are not zeros, on which the chip would draw less power and
 * run faster than on real data. */
#include "attention/hopper_ptx.cuh"
#include "loaded.h"

namespace {

constexpr int THREADS = 128, BLOCKS_PER_MULTIPROCESSOR = 4;
constexpr int COLUMNS = 128, DEPTH = PANEL; /* of a warp's product in one round */
constexpr int CHAINS = 16;                  /* of a thread's multiply-adds */

/* Two 16-bit floats of either sign, between 1/128 and 2. */
DEVICE uint32_t noise(uint32_t seed) {
    return (seed * 0x9e3779b9 & 0x83ff83ff) | 0x3c003c00;
}

/* The sums are never NaN, which the compiler cannot know. */
DEVICE void keep(float sum) {
    if (isnan(sum))
        __trap();
}

template <class T> __global__ void __launch_bounds__(THREADS) products(int64_t rounds) {
    Strip<COLUMNS> sums = {};
    uint32_t left[4];
    EACH (i, 4)
        left[i] = noise(4 * threadIdx.x + i);
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    __shared__ __align__(1024) uint32_t tile[COLUMNS * DEPTH / 2];
    for (int i = threadIdx.x; i < COLUMNS * DEPTH / 2; i += THREADS)
        tile[i] = noise(i);
    publish_stores();
    __syncthreads();
    const Matrix<COLUMNS> right(tile);
    for (int64_t round = 0; round < rounds; round++) {
        pin<COLUMNS>(sums);
        open_products();
        EACH (step, DEPTH / STRIP)
            multiply_async<T, COLUMNS, true, false>(sums, left, right.across(step));
        close_products();
        await_products<0, COLUMNS>(sums);
    }
#else
    for (int64_t round = 0; round < rounds; round++)
        EACH (step, DEPTH / STRIP)
            EACH (j, COLUMNS / CHUNK)
                multiply<T>(sums[j], left, left[step], noise(j));
#endif
    EACH (j, COLUMNS / CHUNK)
        keep(sums[j][0]);
}

__global__ void __launch_bounds__(THREADS) multiply_adds(int64_t rounds) {
    const float term = static_cast<float>(threadIdx.x) / 3;
    float sums[CHAINS];
    EACH (i, CHAINS)
        sums[i] = static_cast<float>(i);
    for (int64_t round = 0; round < rounds; round++)
        EACH (step, CHAINS)
            EACH (i, CHAINS)
                sums[i] = fmaf(sums[i], -0.999F, term);
    EACH (i, CHAINS)
        keep(sums[i]);
}

} // namespace

opdock_status arithmetic_ceiling_launch(const opdock_job *job, opdock_type type,
                                        uint64_t operations) {
    if (type != OPDOCK_F16 && type != OPDOCK_BF16 && type != OPDOCK_F32)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "it has no loop for %s",
                               job->host->type_describe(type)->name);
    const int blocks = BLOCKS_PER_MULTIPROCESSOR * opdock_cuda_of(job)->multiprocessors;
    const int per_thread =
        2 * (type == OPDOCK_F32 ? CHAINS * CHAINS : STRIP * COLUMNS * DEPTH / 32);
    const auto kernel = type == OPDOCK_F32   ? multiply_adds
                        : type == OPDOCK_F16 ? products<__half>
                                             : products<__nv_bfloat16>;
    kernel<<<blocks, THREADS, 0, static_cast<cudaStream_t>(job->stream)>>>(
        static_cast<int64_t>(operations / per_thread / THREADS / blocks));
    return cuda_status(job->host, cudaGetLastError(), "launching");
}
