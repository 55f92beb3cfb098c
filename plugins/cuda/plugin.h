/* Declarations that all of the cuda plugin's op families share. */
#ifndef OPDOCK_CUDA_PLUGIN_H
#define OPDOCK_CUDA_PLUGIN_H

#include <opdock/cuda.h>
#include <opdock/sdk/banks.h>
#include <opdock/sdk/integers.h>
#include <opdock/sdk/loop.h>

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Indices into opdock_job.flags. plugin.c defines the flags. */
enum {
    FLAG_BLOCK_WARPS,
    FLAG_OVERLAP_LAUNCH,
    FLAG_BYTES_IN_FLIGHT,
    FLAG_TEAM_WARPS,
    FLAG_GROUP_VECTORS,
    FLAG_DESCENT_BYTES,
    FLAG_SORT_WAVES,
    FLAG_LANE_ELEMENTS,
    FLAG_BOX_BYTES,
    FLAG_TILE_READ,
    FLAG_SECTION_BYTES,
    FLAG_DECODE_BYTES,
    FLAG_DECODE_WARPS,
    FLAG_CLUSTER_KEYS,
    FLAG_SCAN_KEYS,
    FLAG_COLLECTIVE_BLOCKS,
    FLAG_ROUND_BYTES,
    FLAG_RING_BYTES,
    FLAG_SKINNY_BLOCKS,
    FLAG_ROW_WARPS,
    FLAG_DEPTH_PARTS,
    FLAG_PREFETCH_BYTES,
    FLAG_ROPE_HEADS
};
enum { WARP_LOG2 = 5 };

extern const opdock_driver cuda_driver;
extern const opdock_impl *const pointwise_impls[], *const selection_impls[];
extern const opdock_impl *const attention_impls[], *const collective_impls[];
extern const opdock_impl *const norm_impls[], *const weights_impls[], *const linear_impls[];
extern const opdock_impl *const lookup_impls[], *const rope_impls[], *const sample_impls[];
extern const opdock_impl *const experts_impls[];

static inline opdock_simt simt_of(const opdock_job *job) {
    const opdock_cuda *device = opdock_cuda_of(job);
    const opdock_simt simt = {device->warp_size, device->vector_bytes, device->banks,
                              device->bank_bytes, true};
    return simt;
}

/* Turns a CUDA error into a status. `action` opens the message, as in "launching". */
static inline opdock_status cuda_status(const opdock_host *host, cudaError_t error,
                                        const char *action) {
    if (error == cudaSuccess)
        return OPDOCK_OK;
    (void)cudaGetLastError();
    return host->fail(error == cudaErrorMemoryAllocation ? OPDOCK_ERROR_MEMORY
                                                         : OPDOCK_ERROR_DEVICE,
                      "%s: %s", action, cudaGetErrorString(error));
}

/* ---- launch.c ---- */

struct grid {
    int64_t blocks, threads, shared_bytes;
};

/* Launches a kernel on the job's stream. The kernel must take one argument, and must call
 * await_previous_kernel before it touches memory, since launches may overlap. */
opdock_status start_kernel(const opdock_job *job, const void *kernel, const void *argument,
                           struct grid grid);
/* The same, in clusters of so many blocks. More than one needs code for compute capability 9.0. It
 * leaves the rest of the shared memory to other kernels, and so has the least L1. */
opdock_status start_clusters(const opdock_job *job, const void *kernel, const void *argument,
                             struct grid grid, int32_t cluster_blocks);

/* How many of a kernel's first blocks should bring their inputs into L2 before they wait, where
 * each reads `block_bytes` at once. Memory is otherwise idle between two kernels, for about this
 * much. */
static inline uint32_t early_blocks(const opdock_job *job, int64_t block_bytes) {
    enum { MULTIPROCESSOR_BYTES = 32 << 10 };
    return (uint32_t)((int64_t)MULTIPROCESSOR_BYTES * opdock_cuda_of(job)->multiprocessors /
                      block_bytes);
}
/* The shared memory of the last kernel that this thread launched with any. */
int64_t last_shared_bytes(void);
/* Returns why this GPU cannot run the plugin's kernels, or NULL. It fits opdock_impl.available. */
const char *kernels_available(const opdock_job *job);

/* CUDA reserves this much of an SM's shared memory for each block. */
enum { BLOCK_RESERVED_BYTES = 1024 };

static inline int64_t block_shared_limit(const opdock_job *job) {
    return opdock_cuda_of(job)->shared_bytes - BLOCK_RESERVED_BYTES;
}

/* A cluster must lie within one of the chip's GPCs, so large ones leave a few unused. */
static inline int64_t usable_multiprocessors(const opdock_job *job, int32_t cluster_log2) {
    const int64_t unused = cluster_log2 > 1 ? 3 << cluster_log2 : 0;
    return most_of(opdock_cuda_of(job)->multiprocessors - unused, 1);
}

/* ---- measure.c ---- */

opdock_status measure_graph(const opdock_host *host, opdock_work *work, void *user,
                            double *seconds);

/* ---- ceiling.cu ---- */

extern const char *const ceiling_names[];
opdock_status ceiling_launch(const opdock_job *job, uint32_t which, void *memory, uint64_t read,
                             uint64_t written);

/* ---- arithmetic_ceiling.cu ---- */

opdock_status arithmetic_ceiling_launch(const opdock_job *job, opdock_type type,
                                        uint64_t operations);

#ifdef __cplusplus
}
#endif
#endif
