/* The barriers in shared memory by which producer warps hand a ring's slots to consumer warps, and
 * get them back. They exist from compute capability 8.0. */
#pragma once

#include "instructions.cuh"

DEVICE void start_barrier(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void arrive_if(bool wanted, uint32_t barrier) {
    asm volatile("{\n"
                 ".reg .pred wanted;\n"
                 ".reg .b64 state;\n"
                 "setp.ne.u32 wanted, %1, 0;\n"
                 "@wanted mbarrier.arrive.shared.b64 state, [%0];\n"
                 "}" ::"r"(barrier),
                 "r"(int{wanted})
                 : "memory");
}

/* The thread arrives once all the copies that it has started have landed. */
DEVICE void arrive_after_copies(uint32_t barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

/* Waits until the phase of this parity has ended. */
DEVICE void await_phase(uint32_t barrier, uint32_t parity) {
    asm volatile("{\n"
                 ".reg .pred ended;\n"
#if __CUDA_ARCH__ >= 900
                 "again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
#else
                 "again: mbarrier.test_wait.parity.shared.b64 ended, [%0], %1;\n"
#endif
                 "@!ended bra again;\n"
                 "}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

DEVICE bool has_phase_ended(uint32_t barrier, uint32_t parity) {
    uint32_t ended;
    asm volatile("{\n"
                 ".reg .pred ended;\n"
                 "mbarrier.test_wait.parity.shared.b64 ended, [%1], %2;\n"
                 "selp.u32 %0, 1, 0, ended;\n"
                 "}"
                 : "=r"(ended)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    return ended;
}

/* __syncthreads for the block's first THREADS. */
template <int THREADS> DEVICE void sync_first() {
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}
