/* Clusters of blocks, which exist from compute capability 9.0. Older code is never launched in one.
 */
#pragma once

#include "common.cuh"

/* Waits for every thread of the cluster, and then sees what they have stored. */
DEVICE void sync_cluster() {
#if __CUDA_ARCH__ >= 900
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
#endif
}

/* The same without that promise, which saves a fence. */
DEVICE void meet_cluster() {
#if __CUDA_ARCH__ >= 900
    __cluster_barrier_arrive_relaxed();
    __cluster_barrier_wait();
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
