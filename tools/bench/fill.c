/* Fills device memory with random inputs, making only one block of them on the host. */
#include "bench/fill.h"

#include "common/common.h"

#include <stdlib.h>

opdock_status allocate_filled(opdock_device *device, const opdock_case *parsed, uint32_t param,
                              uint64_t seed, size_t bytes, size_t distinct, void **buffer) {
    /* An input that must fit its call is made whole, and each set gets a copy. */
    const bool fitted = opdock_op_describe(parsed->op)->params[param]->traits & OPDOCK_FITTED;
    const size_t size = parsed->tensors[param].dtype.bits / 8;
    const size_t count = fitted ? parsed->bytes[param] / size : distinct;
    const size_t block_bytes = fitted ? set_bytes(parsed->bytes[param]) : count * size;
    void *block = must(calloc(block_bytes, 1));
    opdock_status status = opdock_allocate(device, bytes, buffer);
    if (status == OPDOCK_OK)
        status = opdock_fill_input(parsed->op, parsed->args, parsed->count, param, OPDOCK_FOR_BENCH,
                                   seed, block, (int64_t)count);
    for (size_t at = 0; at < bytes && status == OPDOCK_OK; at += block_bytes)
        status = opdock_transfer(device, OPDOCK_TO_DEVICE, *buffer, at, block,
                                 bytes - at < block_bytes ? bytes - at : block_bytes, NULL);
    free(block);
    return status;
}
