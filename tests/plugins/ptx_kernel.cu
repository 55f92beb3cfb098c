/* Uses the parts of the collectives' PTX header that their kernels do not. */
#include "collective/ptx.cuh"

namespace {

constexpr unsigned BLOCKS = 1000;

struct Tally {
    uint64_t arrivals, released, relaxed, total, numbers[BLOCKS];
};

/* The last block to arrive adds up what the others wrote. */
__global__ void tally(Tally *all) {
    all->numbers[blockIdx.x] = blockIdx.x + 1;
    red_release_sys_add(&all->released, 2);
    fence_acq_rel_sys();
    red_relaxed_sys_add(&all->relaxed, 3);
    if (atom_acq_rel_gpu_add(&all->arrivals, 1) == BLOCKS - 1)
        for (uint64_t number : all->numbers)
            all->total += number;
}

} // namespace

/* The first four words of the tally. */
extern "C" cudaError_t run_tally(uint64_t *words) {
    Tally *all = nullptr;
    cudaError_t error = cudaMalloc(&all, sizeof *all);
    if (error != cudaSuccess)
        return error;
    cudaMemset(all, 0, sizeof *all);
    tally<<<BLOCKS, 1>>>(all);
    error = cudaMemcpy(words, all, 4 * sizeof *words, cudaMemcpyDeviceToHost);
    cudaFree(all);
    return error;
}
