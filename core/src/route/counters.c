/* Allocates a device's call counters. */
#include "route/route.h"

#include <sys/mman.h>

enum { COUNTERS_PER_LINE = 16 };

static size_t mapped_bytes(const opdock_device *device) {
    return COUNTER_COPIES * device->counter_count * sizeof *device->counters;
}

/* The counters are mapped, so that only the pages of routes in use cost time or memory. The last
 * counter is a spare, for ops that load after the device. */
opdock_status counters_create(opdock_device *device) {
    EACH (const opdock_op, op, device->registry->ops) {
        struct op_routes *table = &device->ops[op->index];
        table->first_counter = device->counter_count;
        device->counter_count += route_count(op) * (table->routes[0]->count + 1);
    }
    device->counter_count += COUNTERS_PER_LINE - device->counter_count % COUNTERS_PER_LINE;
    void *memory = mmap(NULL, mapped_bytes(device), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return OUT_OF_MEMORY();
    madvise(memory, mapped_bytes(device), MADV_NOHUGEPAGE);
    device->counters = memory;
    return OPDOCK_OK;
}

void counters_destroy(opdock_device *device) {
    if (device->counters)
        munmap((void *)device->counters, mapped_bytes(device));
}
