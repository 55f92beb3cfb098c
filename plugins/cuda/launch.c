/* Launches kernels, and probes which build of them the driver loads. */
#include "loaded.h"

#include <stdlib.h>

enum { MAX_SHARED_WITHOUT_OPT_IN = 48 << 10 };

static const char *refusal_for(cudaError_t error, const opdock_cuda *device) {
    if (device->capability < 80)
        return "it needs compute capability 8.0";
    switch (error) {
    case cudaSuccess: return NULL;
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
        return "this build has no code that the driver may load for this GPU; build with its "
               "compute capability in CMAKE_CUDA_ARCHITECTURES";
    case cudaErrorUnsupportedPtxVersion:
        return "this build's PTX is newer than the driver; update the driver, or build with this "
               "GPU's compute capability in CMAKE_CUDA_ARCHITECTURES";
    default: return cudaGetErrorString(error);
    }
}

opdock_status loaded_code_attach(const opdock_host *host, const char *kind, const void *native,
                                 void **state) {
    struct cudaFuncAttributes probe = {0};
    struct loaded_code *code = malloc(sizeof *code);
    (void)kind;
    if (!code)
        return host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    const cudaError_t error = cudaFuncGetAttributes(&probe, probe_kernel());
    if (error != cudaSuccess)
        (void)cudaGetLastError();
    *code = (struct loaded_code){refusal_for(error, native), probe.ptxVersion,
                                 probe.maxThreadsPerBlock == PROBE_THREADS_IN_SM_90A};
    *state = code;
    return OPDOCK_OK;
}

static _Thread_local int64_t last_shared;

int64_t last_shared_bytes(void) {
    return last_shared;
}

static opdock_status launch(const opdock_job *job, const void *kernel, const void *argument,
                            struct grid grid, int32_t cluster_blocks, bool leaves_room) {
    void *arguments[] = {(void *)argument};
    cudaLaunchAttribute attributes[2];
    cudaLaunchConfig_t config = {.gridDim = {(unsigned)grid.blocks, 1, 1},
                                 .blockDim = {(unsigned)grid.threads, 1, 1},
                                 .dynamicSmemBytes = (size_t)grid.shared_bytes,
                                 .stream = job->stream,
                                 .attrs = attributes};
    if (job->flags[FLAG_OVERLAP_LAUNCH] && loaded_code_of(job)->architecture >= 90)
        attributes[config.numAttrs++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                  .val = {.programmaticStreamSerializationAllowed = 1}};
    if (cluster_blocks > 1)
        attributes[config.numAttrs++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeClusterDimension,
                                  .val = {.clusterDim = {(unsigned)cluster_blocks, 1, 1}}};
    cudaError_t error = grid.blocks > INT32_MAX ? cudaErrorInvalidConfiguration : cudaSuccess;
    /* Always ask for the maximum, so that one thread cannot lower the limit that another needs. */
    if (error == cudaSuccess && grid.shared_bytes > MAX_SHARED_WITHOUT_OPT_IN)
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     (int)block_shared_limit(job));
    /* Or an empty multiprocessor would keep the rest as L1, until this kernel has left it. */
    if (error == cudaSuccess && grid.shared_bytes && leaves_room)
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                     cudaSharedmemCarveoutMaxShared);
    last_shared = grid.shared_bytes ? grid.shared_bytes : last_shared;
    if (error == cudaSuccess)
        error = cudaLaunchKernelExC(&config, kernel, arguments);
    return cuda_status(job->host, error, "launching");
}

opdock_status start_kernel(const opdock_job *job, const void *kernel, const void *argument,
                           struct grid grid) {
    return launch(job, kernel, argument, grid, 1, false);
}

opdock_status start_clusters(const opdock_job *job, const void *kernel, const void *argument,
                             struct grid grid, int32_t cluster_blocks) {
    return launch(job, kernel, argument, grid, cluster_blocks, true);
}

const char *kernels_available(const opdock_job *job) {
    return loaded_code_of(job)->refusal;
}
