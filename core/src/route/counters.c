/* Allocates a device's call counters. */
#include "route/route.h"

#include <sys/mman.h>

enum { COUNTERS_PER_LINE = 16 };

/* The counters are mapped, so that only the pages of routes in use cost time or memory. */
opdock_status counters_create(opdock_device *device) {
    struct op_routes *const end = device->ops + device->op_count;
    size_t stride = 0;
    for (const struct op_routes *table = device->ops; table < end; table++)
        stride += counter_count(table);
    stride += COUNTERS_PER_LINE - stride % COUNTERS_PER_LINE;
    device->counter_bytes = COUNTER_COPIES * stride * sizeof(uint64_t);
    _Atomic uint64_t *counters = mmap(NULL, device->counter_bytes, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (counters == MAP_FAILED)
        return OUT_OF_MEMORY();
    device->counters = (void *)counters;
    madvise(device->counters, device->counter_bytes, MADV_NOHUGEPAGE);
    for (struct op_routes *table = device->ops; table < end; counters += counter_count(table++)) {
        table->counters = counters;
        table->copy_stride = stride;
    }
    return OPDOCK_OK;
}

void counters_destroy(opdock_device *device) {
    if (device->counters)
        munmap(device->counters, device->counter_bytes);
}
