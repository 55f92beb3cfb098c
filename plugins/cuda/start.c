/* Queues a kernel. */
#include "plugin.h"

enum { SHARED_WITHOUT_ASKING = 48 << 10 };

opdock_status start_kernel(const opdock_job *job, const void *kernel, const void *argument,
                           struct grid grid) {
    void *arguments[] = {(void *)argument};
    cudaLaunchAttribute overlap = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                   .val = {.programmaticStreamSerializationAllowed = 1}};
    cudaLaunchConfig_t config = {.gridDim = {(unsigned)grid.blocks, 1, 1},
                                 .blockDim = {(unsigned)grid.threads, 1, 1},
                                 .dynamicSmemBytes = (size_t)grid.shared_bytes,
                                 .stream = job->stream,
                                 .attrs = &overlap,
                                 .numAttrs = job->flags[FLAG_OVERLAP_LAUNCH] &&
                                             opdock_cuda_of(job)->capability >= 90};
    cudaError_t error = grid.blocks > INT32_MAX ? cudaErrorInvalidConfiguration : cudaSuccess;
    /* Always the limit, so that no thread lowers it under another. */
    if (error == cudaSuccess && grid.shared_bytes > SHARED_WITHOUT_ASKING)
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     (int)block_shared_limit(job));
    if (error == cudaSuccess)
        error = cudaLaunchKernelExC(&config, kernel, arguments);
    return cuda_status(job->host, error, "launching");
}

const char *kernels_available(const opdock_job *job) {
    return opdock_cuda_of(job)->capability < 80 ? "it needs compute capability 8.0" : NULL;
}
