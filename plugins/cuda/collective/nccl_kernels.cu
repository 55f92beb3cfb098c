/* The kernels that run around NCCL's calls: staging copies and progress reports. */
#include "tensors.cuh"

namespace {

DEVICE uint64_t spread(uint64_t two_shorts) {
    return (two_shorts & 0xffff) | (two_shorts & 0xffff0000) << 16;
}

DEVICE uint64_t squeezed(Vector four_words) {
    const auto two = [](uint64_t words) { return (words & 0xffff) | (words >> 16 & 0xffff0000); };
    return two(four_words.low) | two(four_words.high) << 32;
}

/* Copies x to the stage before NCCL's call, or the stage to out after it. */
KERNEL stage_copy(const __grid_constant__ strided_args argument) {
    const collective_args &args = argument.base;
    const Tensors<true> tensors{args};
    Vector *stage = reinterpret_cast<Vector *>(args.peers.stages[0]);
    await_previous_kernel();
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < args.count;
         i += gridDim.x * blockDim.x) {
        if (args.phase == AFTER_NCCL) {
            tensors.store(OUT, 0, args.first + i,
                          args.widen ? Vector{squeezed(stage[2 * i]), squeezed(stage[2 * i + 1])}
                                     : stage[i]);
        } else if (const Vector own = tensors.load(X, 0, args.first + i); args.widen) {
            stage[2 * i] = {spread(own.low), spread(own.low >> 32)};
            stage[2 * i + 1] = {spread(own.high), spread(own.high >> 32)};
        } else {
            stage[i] = own;
        }
    }
}

/* Tells the watchdog when a call starts and ends. In between, the ranks' signatures have been
 * gathered on the second stage. */
__global__ void report_progress(const __grid_constant__ collective_args args) {
    const peers &peers = args.peers;
    auto *signatures = reinterpret_cast<uint64_t *>(peers.stages[1]);
    await_previous_kernel();
    if (args.phase == BEFORE_NCCL)
        signatures[peers.rank] = args.signature;
    if (args.phase != AFTER_GATHER) {
        st_relaxed_sys(&peers.host_status->progress, ++signatures[peers.ranks]);
        return;
    }
    for (int rank = 0; rank < peers.ranks; rank++)
        if (signatures[rank] != args.signature && !ld_relaxed_sys(&peers.host_status->fault))
            st_relaxed_sys(&peers.host_status->fault,
                           OPDOCK_FAULT(OPDOCK_DIFFERENT, rank, peers.rank));
}

} // namespace

const void *find_nccl_kernel(kernel kernel, opdock_type, bool) {
    return kernel == STAGE_COPY ? address_of(stage_copy)
           : kernel == PROGRESS ? address_of(report_progress)
                                : nullptr;
}
