/* Fills device memory with random inputs, making only one block of them on the host. */
#include "bench/fill.h"

#include "common/common.h"

#include <stdlib.h>

opdock_status allocate_filled(opdock_device *device, const opdock_case *parsed, uint32_t param,
                              uint64_t seed, size_t bytes, size_t distinct, void **buffer) {
    opdock_type type = opdock_type_of(parsed->tensors[param].dtype);
    size_t block_bytes = distinct * parsed->tensors[param].dtype.bits / 8;
    void *block = must(malloc(block_bytes));
    opdock_status status = opdock_allocate(device, bytes, buffer);
    if (status == OPDOCK_OK)
        status =
            opdock_fill(parsed->op, param, OPDOCK_FOR_BENCH, seed, type, block, (int64_t)distinct);
    for (size_t at = 0; at < bytes && status == OPDOCK_OK; at += block_bytes)
        status = opdock_transfer(device, OPDOCK_TO_DEVICE, *buffer, at, block,
                                 bytes - at < block_bytes ? bytes - at : block_bytes, NULL);
    free(block);
    return status;
}
