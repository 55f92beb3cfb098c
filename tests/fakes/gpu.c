/* The cuda plugin, linked so that it seems to be on another GPU. The variable GPU holds five
 * numbers: the compute capability, the KiB of shared memory in a multiprocessor, the architecture
 * of the code that loads, whether that is sm_90a, and the error with which it fails to load.
 *
 * Nothing runs, but a launch fails where CUDA's would, or where it would be unsafe. With a
 * capability of 0, the real GPU runs everything, and only its shared memory is changed. */
#include "loaded.h"

#include <stdlib.h>

/* The linker's --wrap sends the plugin's uses to fake_NAME. */
#define WRAP(name)                                                                                 \
    extern __typeof__(name) real_##name __asm__("__real_" #name);                                  \
    extern __typeof__(name) fake_##name __asm__("__wrap_" #name)
WRAP(cudaFuncGetAttributes);
WRAP(cudaFuncSetAttribute);
WRAP(cudaLaunchKernelExC);
WRAP(cudaMemsetAsync);
extern const opdock_driver real_driver __asm__("__real_cuda_driver");
extern opdock_driver fake_driver __asm__("__wrap_cuda_driver");
opdock_driver fake_driver;

enum { CAPABILITY, SHARED_KIB, ARCHITECTURE, IS_SM_90A, LOAD_ERROR, SETTINGS };
static int32_t gpu[SETTINGS];
static _Thread_local const void *raised; /* the kernel that may have over 48 KiB */

static int32_t block_limit(void) {
    return (gpu[SHARED_KIB] - 1) << 10;
}

cudaError_t fake_cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    if (!gpu[CAPABILITY])
        return real_cudaFuncGetAttributes(attributes, kernel);
    if (!gpu[LOAD_ERROR])
        *attributes = (struct cudaFuncAttributes){
            .ptxVersion = gpu[ARCHITECTURE],
            .binaryVersion = gpu[CAPABILITY],
            .maxThreadsPerBlock = gpu[IS_SM_90A] ? PROBE_THREADS_IN_SM_90A : PROBE_THREADS};
    return (cudaError_t)gpu[LOAD_ERROR];
}

cudaError_t fake_cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute name, int value) {
    if (value > block_limit())
        return cudaErrorInvalidValue;
    if (name == cudaFuncAttributeMaxDynamicSharedMemorySize)
        raised = kernel;
    return gpu[CAPABILITY] ? cudaSuccess : real_cudaFuncSetAttribute(kernel, name, value);
}

cudaError_t fake_cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel,
                                     void **arguments) {
    if (config->dynamicSmemBytes > (size_t)(kernel == raised ? block_limit() : 48 << 10))
        return cudaErrorInvalidValue;
    if (!gpu[CAPABILITY])
        return real_cudaLaunchKernelExC(config, kernel, arguments);
    if (!config->gridDim.x || !config->blockDim.x || config->blockDim.x > 1024)
        return cudaErrorInvalidConfiguration;
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const unsigned blocks = config->attrs[i].val.clusterDim.x;
        if (config->attrs[i].id == cudaLaunchAttributeClusterDimension &&
            (blocks > 8 || config->gridDim.x % blocks))
            return cudaErrorInvalidClusterSize;
    }
    /* Older code does not wait for the kernel that it would overlap, and has no clusters. */
    return config->numAttrs && gpu[ARCHITECTURE] < 90 ? cudaErrorNotSupported
                                                      : (cudaError_t)gpu[LOAD_ERROR];
}

cudaError_t fake_cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t stream) {
    return gpu[CAPABILITY] ? cudaSuccess : real_cudaMemsetAsync(memory, value, bytes, stream);
}

static opdock_status count(const opdock_host *host, int32_t *devices) {
    (void)host;
    *devices = 1;
    return OPDOCK_OK;
}

static opdock_status open_fake(const opdock_host *host, int32_t index, opdock_opened *opened) {
    static opdock_cuda native;
    (void)host;
    native = (opdock_cuda){
        sizeof native, index, gpu[CAPABILITY], 84, gpu[SHARED_KIB] << 10, 32, 32, 4, 16};
    opened->native = &native;
    return OPDOCK_OK;
}

static opdock_status open_real(const opdock_host *host, int32_t index, opdock_opened *opened) {
    const opdock_status status = real_driver.open(host, index, opened);
    if (status == OPDOCK_OK)
        ((opdock_cuda *)opened->native)->shared_bytes = gpu[SHARED_KIB] << 10;
    return status;
}

static opdock_status allocate(void *state, size_t bytes, void **memory) {
    (void)state;
    (void)bytes;
    *memory = (void *)((uintptr_t)1 << 46);
    return OPDOCK_OK;
}

/* For a release, and for a wait. */
static opdock_status do_nothing(void *state, void *handle) {
    (void)state;
    (void)handle;
    return OPDOCK_OK;
}

__attribute__((constructor)) static void choose_driver(void) {
    char *text = getenv("GPU");
    for (int i = 0; text && i < SETTINGS; i++)
        gpu[i] = (int32_t)strtol(text, &text, 10);
    fake_driver = real_driver;
    fake_driver.open = open_real;
    if (gpu[CAPABILITY])
        fake_driver = (opdock_driver){.size = sizeof fake_driver,
                                      .kind = "cuda",
                                      .dlpack_type = OPDOCK_DL_CUDA,
                                      .count = count,
                                      .open = open_fake,
                                      .allocate = allocate,
                                      .release = do_nothing,
                                      .transfer = real_driver.transfer,
                                      .synchronize = do_nothing};
}
