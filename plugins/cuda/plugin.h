/* The parts of the cuda plugin. */
#ifndef OPDOCK_CUDA_PLUGIN_H
#define OPDOCK_CUDA_PLUGIN_H

#include <opdock/cuda.h>

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { FLAG_BLOCK_WARPS, FLAG_OVERLAP_LAUNCH, FLAG_BYTES_IN_FLIGHT };

extern const opdock_driver cuda_driver;
extern const opdock_impl *const pointwise_impls[];

/* OPDOCK_OK for cudaSuccess; else fails with what was being done and CUDA's words. */
static inline opdock_status cuda_status(const opdock_host *host, cudaError_t error,
                                        const char *doing) {
    if (error == cudaSuccess)
        return OPDOCK_OK;
    (void)cudaGetLastError();
    return host->fail(error == cudaErrorMemoryAllocation ? OPDOCK_ERROR_MEMORY
                                                         : OPDOCK_ERROR_DEVICE,
                      "%s: %s", doing, cudaGetErrorString(error));
}

/* ---- measure.c ---- */

opdock_status measure_graph(const opdock_host *host, opdock_work *work, void *user,
                            double *seconds);

/* ---- ceiling.cu ---- */

extern const char *const ceiling_names[];
opdock_status ceiling_launch(const opdock_job *job, uint32_t which, void *memory, uint64_t read,
                             uint64_t written);

#ifdef __cplusplus
}
#endif
#endif
