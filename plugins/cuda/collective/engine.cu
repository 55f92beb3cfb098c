/* What goes around NCCL's calls. */
#include "tensors.cuh"

namespace {

DEVICE uint64_t spread(uint64_t two_shorts) {
    return (two_shorts & 0xffff) | (two_shorts & 0xffff0000) << 16;
}

DEVICE uint64_t squeezed(Vector four_words) {
    const auto two = [](uint64_t words) { return (words & 0xffff) | (words >> 16 & 0xffff0000); };
    return two(four_words.low) | two(four_words.high) << 32;
}

/* Before, copies x to the stage; after, the stage to out. */
KERNEL restage(const __grid_constant__ strided_work argument) {
    const collective_work &work = argument.work;
    const Tensors<true> tensors{work};
    Vector *stage = reinterpret_cast<Vector *>(work.peers.stages[0]);
    await_previous_kernel();
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < work.count;
         i += gridDim.x * blockDim.x) {
        if (work.phase == AFTER) {
            tensors.store(OUT, 0, work.first + i,
                          work.widen ? Vector{squeezed(stage[2 * i]), squeezed(stage[2 * i + 1])}
                                     : stage[i]);
        } else if (const Vector own = tensors.load(X, 0, work.first + i); work.widen) {
            stage[2 * i] = {spread(own.low), spread(own.low >> 32)};
            stage[2 * i + 1] = {spread(own.high), spread(own.high >> 32)};
        } else {
            stage[i] = own;
        }
    }
}

/* Tells the watchdog when a call starts and ends. In between, the ranks' signatures have been
 * gathered on the second stage. */
__global__ void mark(const __grid_constant__ collective_work work) {
    const peers &peers = work.peers;
    auto *signatures = reinterpret_cast<uint64_t *>(peers.stages[1]);
    await_previous_kernel();
    if (work.phase == BEFORE)
        signatures[peers.rank] = work.signature;
    if (work.phase != BETWEEN) {
        st_relaxed_sys(&peers.notices->marks, ++signatures[peers.ranks]);
        return;
    }
    for (int rank = 0; rank < peers.ranks; rank++)
        if (signatures[rank] != work.signature && !ld_relaxed_sys(&peers.notices->fault))
            st_relaxed_sys(&peers.notices->fault, OPDOCK_FAULT(OPDOCK_DIFFERENT, rank, peers.rank));
}

} // namespace

const void *find_engine_kernel(kernel kernel, opdock_type, bool) {
    return kernel == RESTAGE ? address_of(restage) : kernel == MARK ? address_of(mark) : nullptr;
}
