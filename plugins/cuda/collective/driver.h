/* Wraps the driver's virtual memory API, for memory that ranks share. Such memory lasts while any
 * process maps it, so a rank may close or die at any time without waiting for the others. */
#ifndef OPDOCK_CUDA_COLLECTIVE_DRIVER_H
#define OPDOCK_CUDA_COLLECTIVE_DRIVER_H

#include "launch.h"

#include <cuda.h>

#define DRIVER_FUNCTIONS(F)                                                                        \
    F(cuDeviceGet);                                                                                \
    F(cuDeviceGetAttribute);                                                                       \
    F(cuGetErrorString);                                                                           \
    F(cuMemGetAllocationGranularity);                                                              \
    F(cuMemCreate);                                                                                \
    F(cuMemRelease);                                                                               \
    F(cuMemAddressReserve);                                                                        \
    F(cuMemAddressFree);                                                                           \
    F(cuMemMap);                                                                                   \
    F(cuMemUnmap);                                                                                 \
    F(cuMemSetAccess);                                                                             \
    F(cuMemExportToShareableHandle);                                                               \
    F(cuMemImportFromShareableHandle)

#define MULTICAST_FUNCTIONS(F)                                                                     \
    F(cuMulticastGetGranularity);                                                                  \
    F(cuMulticastCreate);                                                                          \
    F(cuMulticastAddDevice);                                                                       \
    F(cuMulticastBindMem);                                                                         \
    F(cuMulticastUnbind)

struct driver {
#define DECLARE(name) __typeof__(name) *name
    DRIVER_FUNCTIONS(DECLARE);
    MULTICAST_FUNCTIONS(DECLARE);
#undef DECLARE
    const opdock_host *host;
    CUdevice device;
    bool has_multicast; /* if false, MULTICAST_FUNCTIONS are not usable */
};

/* Returns false if the driver lacks one of DRIVER_FUNCTIONS. */
bool driver_load(struct driver *driver, const opdock_job *job);
opdock_status driver_status(const struct driver *driver, CUresult result, const char *action);

/* An allocation or a multicast object, and where this process maps it. */
struct mapping {
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    size_t bytes, granularity;
    bool mapped;
};

/* Allocates at least `bytes` of device memory, rounded up to the device's granularity or to the
 * mapping's if that is larger. */
CUresult mapping_allocate(const struct driver *driver, struct mapping *mapping, size_t bytes,
                          bool for_export);
/* Gets a handle from another process's descriptor. */
CUresult mapping_import(const struct driver *driver, struct mapping *mapping, int fd);
CUresult mapping_export(const struct driver *driver, const struct mapping *mapping, int *fd);
/* Maps the handle, unless it is mapped, and lets the driver's device read and write it. */
CUresult mapping_open(const struct driver *driver, struct mapping *mapping);
/* Undoes whichever of the steps above have succeeded. */
void mapping_close(const struct driver *driver, const struct mapping *mapping);

#endif
