/* Clusters of blocks, which exist from compute capability 9.0. Older code never runs in one. */
#pragma once

#include "common.cuh"

/* Waits for every thread of the cluster. */
DEVICE void meet_cluster() {
#if __CUDA_ARCH__ >= 900
    __cluster_barrier_arrive_relaxed();
    __cluster_barrier_wait();
#endif
}

/* Also shows each what the others have stored in their shared memory. Before CUDA 12.8 there is
 * only a fence for global memory too, which waits for L2. */
DEVICE void sync_cluster() {
#if __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
    meet_cluster();
    asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory");
#elif __CUDA_ARCH__ >= 900
    __cluster_barrier_arrive();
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
