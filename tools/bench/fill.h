/* Allocates device memory that holds random inputs for timing. */
#ifndef OPDOCK_TOOLS_FILL_H
#define OPDOCK_TOOLS_FILL_H

#include <opdock/opdock.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Allocates `bytes` on the device, and fills them by repeating a block of `distinct` values that
 * suit the case's parameter `param`. */
opdock_status allocate_filled(opdock_device *device, const opdock_case *parsed, uint32_t param,
                              uint64_t seed, size_t bytes, size_t distinct, void **buffer);

/* The distance between the copies of a buffer of that size. */
static inline size_t set_bytes(size_t bytes) {
    enum { ALIGNMENT = 4096 };
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

#ifdef __cplusplus
}
#endif

#endif
