/* Loads the driver's virtual memory API, and allocates, shares and maps memory with it. */
#include "driver.h"

#include <dlfcn.h>
#include <string.h>

static const CUmemAllocationHandleType fd_handle_type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

bool driver_load(struct driver *driver, const opdock_job *job) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    void *symbol = library;
#define FIND(name)                                                                                 \
    symbol = symbol ? dlsym(library, #name) : NULL;                                                \
    memcpy(&driver->name, &symbol, sizeof symbol)
    DRIVER_FUNCTIONS(FIND);
    const bool found = symbol;
    MULTICAST_FUNCTIONS(FIND);
    driver->has_multicast = symbol;
    driver->host = job->host;
    return found &&
           driver->cuDeviceGet(&driver->device, opdock_cuda_of(job)->ordinal) == CUDA_SUCCESS;
}

opdock_status driver_status(const struct driver *driver, CUresult result, const char *action) {
    const char *message = NULL;
    if (result == CUDA_SUCCESS)
        return OPDOCK_OK;
    driver->cuGetErrorString(result, &message);
    return driver->host->fail(result == CUDA_ERROR_OUT_OF_MEMORY ? OPDOCK_ERROR_MEMORY
                                                                 : OPDOCK_ERROR_UNSUPPORTED,
                              "%s: %s", action, message ? message : "unknown error");
}

CUresult mapping_allocate(const struct driver *driver, struct mapping *mapping, size_t bytes,
                          bool for_export) {
    const CUmemAllocationProp memory = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = for_export ? fd_handle_type : CU_MEM_HANDLE_TYPE_NONE,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = driver->device}};
    size_t granularity = 0;
    const CUresult result = driver->cuMemGetAllocationGranularity(&granularity, &memory,
                                                                  CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (result != CUDA_SUCCESS)
        return result;
    mapping->granularity = granularity > mapping->granularity ? granularity : mapping->granularity;
    mapping->bytes = (size_t)round_up((int64_t)bytes, (int64_t)mapping->granularity);
    return driver->cuMemCreate(&mapping->handle, mapping->bytes, &memory, 0);
}

CUresult mapping_import(const struct driver *driver, struct mapping *mapping, int fd) {
    return driver->cuMemImportFromShareableHandle(&mapping->handle, (void *)(intptr_t)fd,
                                                  fd_handle_type);
}

CUresult mapping_export(const struct driver *driver, const struct mapping *mapping, int *fd) {
    return driver->cuMemExportToShareableHandle(fd, mapping->handle, fd_handle_type, 0);
}

CUresult mapping_open(const struct driver *driver, struct mapping *mapping) {
    const CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = driver->device},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (!mapping->mapped) {
        CUresult result = driver->cuMemAddressReserve(&mapping->address, mapping->bytes,
                                                      mapping->granularity, 0, 0);
        if (result == CUDA_SUCCESS)
            result = driver->cuMemMap(mapping->address, mapping->bytes, 0, mapping->handle, 0);
        if (result != CUDA_SUCCESS)
            return result;
        mapping->mapped = true;
    }
    return driver->cuMemSetAccess(mapping->address, mapping->bytes, &access, 1);
}

void mapping_close(const struct driver *driver, const struct mapping *mapping) {
    if (mapping->mapped)
        driver->cuMemUnmap(mapping->address, mapping->bytes);
    if (mapping->address)
        driver->cuMemAddressFree(mapping->address, mapping->bytes);
    if (mapping->handle)
        driver->cuMemRelease(mapping->handle);
}
