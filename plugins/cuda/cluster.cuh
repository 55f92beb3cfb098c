/* Clusters of blocks, which exist from compute capability 9.0. Older code is never launched in one.
 */
#pragma once

#include "common.cuh"

/* Waits for every thread of the cluster. */
DEVICE void meet_cluster() {
#if __CUDA_ARCH__ >= 900
    __cluster_barrier_arrive_relaxed();
    __cluster_barrier_wait();
#endif
}

/* Also shows each what the others have stored in their shared memory. A fence for global memory too
 * would wait for L2. */
DEVICE void sync_cluster() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    meet_cluster();
#endif
}

/* The same place in the shared memory of the cluster's block `rank`. */
template <class T> DEVICE const T *in_cluster_block(const T *own, [[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 900
    return static_cast<const T *>(__cluster_map_shared_rank(own, rank));
#else
    return own;
#endif
}
