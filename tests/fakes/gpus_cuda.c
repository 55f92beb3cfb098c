/* CUDA's runtime and driver. Streams do their work at once, and an allocation's handle is a memfd.
 */
#include "gpus.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { GRAIN = 64 << 10, IMPORTED = 1 << 30 };

/* The transports find the driver and NCCL in this library. */
void *__real_dlopen(const char *path, int mode);
void *__wrap_dlopen(const char *path, int mode);
void *__wrap_dlopen(const char *path, int mode) {
    static const char here;
    Dl_info own;
    if (strstr(path, "nccl") && gpus_have("old_nccl"))
        return __real_dlopen("libm.so.6", mode); /* a library that lacks the calls */
    return dladdr(&here, &own) ? __real_dlopen(own.dli_fname, mode) : NULL;
}

/* ---- The runtime ---- */

/* NOLINTBEGIN(misc-unused-parameters) */

#define SUCCEEDS(name, ...)                                                                        \
    cudaError_t name(__VA_ARGS__) {                                                                \
        return cudaSuccess;                                                                        \
    }
SUCCEEDS(cudaGetLastError, void)
SUCCEEDS(cudaDeviceSynchronize, void)
SUCCEEDS(cudaSetDevice, int device)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode, enum cudaStreamCaptureMode *mode)
SUCCEEDS(cudaStreamDestroy, cudaStream_t stream)
SUCCEEDS(cudaStreamSynchronize, cudaStream_t stream)
SUCCEEDS(cudaStreamWaitEvent, cudaStream_t stream, cudaEvent_t event, unsigned flags)
SUCCEEDS(cudaEventCreateWithFlags, cudaEvent_t *event, unsigned flags)
SUCCEEDS(cudaEventRecord, cudaEvent_t event, cudaStream_t stream)
SUCCEEDS(cudaEventDestroy, cudaEvent_t event)

const char *cudaGetErrorString(cudaError_t error) {
    return "a fake error";
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
    *attr = (struct cudaFuncAttributes){.binaryVersion = 90,
                                        .ptxVersion = gpus_have("old_ptx") ? 80 : 90};
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = GPUS;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    const int name[] = {device, gpus_have("hidden") ? getpid() : 0};
    *prop = (struct cudaDeviceProp){0};
    memcpy(&prop->uuid, name, sizeof name);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetP2PAttribute(int *value, enum cudaDeviceP2PAttr attr, int srcDevice,
                                      int dstDevice) {
    *value = attr != cudaDevP2PAttrNativeAtomicSupported || !gpus_have("no_atomics");
    return srcDevice == dstDevice ? cudaErrorInvalidDevice : cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    *pStream = (cudaStream_t)pStream;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    return gpus_have("kernel_hangs") ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
    *pCaptureStatus =
        gpus_have("capturing") ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    return posix_memalign(devPtr, 256, size) ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFree(void *devPtr) {
    free(devPtr);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
    return cudaMalloc(pHost, size);
}

cudaError_t cudaFreeHost(void *ptr) {
    return cudaFree(ptr);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    memset(devPtr, value, count);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    memcpy(dst, src, count);
    return cudaSuccess;
}

/* ---- The driver ---- */

#undef SUCCEEDS
#define SUCCEEDS(name, ...)                                                                        \
    CUresult name(__VA_ARGS__) {                                                                   \
        return CUDA_SUCCESS;                                                                       \
    }
SUCCEEDS(cuGetErrorString, CUresult error, const char **pStr)
SUCCEEDS(cuMemUnmap, CUdeviceptr ptr, size_t size)
SUCCEEDS(cuMemSetAccess, CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
SUCCEEDS(cuMulticastBindMem, CUmemGenericAllocationHandle mcHandle, size_t mcOffset,
         CUmemGenericAllocationHandle memHandle, size_t memOffset, size_t size,
         unsigned long long flags)
SUCCEEDS(cuMulticastUnbind, CUmemGenericAllocationHandle mcHandle, CUdevice dev, size_t mcOffset,
         size_t size)

static int file_of(CUmemGenericAllocationHandle handle) {
    return (int)(handle % IMPORTED);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    *pi = attrib == CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED && gpus_have("multicast");
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option) {
    *granularity = GRAIN;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags) {
    const int file = memfd_create("fake_gpu", MFD_CLOEXEC);
    *handle = (CUmemGenericAllocationHandle)file;
    return size % GRAIN || ftruncate(file, (off_t)size) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    close(file_of(handle));
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags) {
    *(int *)shareableHandle = fcntl(file_of(handle), F_DUPFD_CLOEXEC, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType) {
    const int file = fcntl((int)(intptr_t)osHandle, F_DUPFD_CLOEXEC, 0);
    *handle = (CUmemGenericAllocationHandle)file + IMPORTED;
    return file < 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags) {
    *ptr = (CUdeviceptr)mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size) {
    munmap((void *)ptr, size);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    const int sharing = handle >= IMPORTED && gpus_have("lost_writes") ? MAP_PRIVATE : MAP_SHARED;
    return mmap((void *)ptr, size, PROT_READ | PROT_WRITE, sharing | MAP_FIXED, file_of(handle),
                0) == MAP_FAILED
               ? CUDA_ERROR_INVALID_VALUE
               : CUDA_SUCCESS;
}

CUresult cuMulticastGetGranularity(size_t *granularity, const CUmulticastObjectProp *prop,
                                   CUmulticastGranularity_flags option) {
    *granularity = GRAIN;
    return CUDA_SUCCESS;
}

CUresult cuMulticastCreate(CUmemGenericAllocationHandle *mcHandle,
                           const CUmulticastObjectProp *prop) {
    return cuMemCreate(mcHandle, prop->size, NULL, 0);
}

CUresult cuMulticastAddDevice(CUmemGenericAllocationHandle mcHandle, CUdevice dev) {
    struct stat about;
    if (fstat(file_of(mcHandle), &about) != 0)
        return CUDA_ERROR_INVALID_VALUE;
    gpus_log("joined %lu", (unsigned long)about.st_ino);
    return CUDA_SUCCESS;
}

/* NOLINTEND(misc-unused-parameters) */
