/* Allocates and releases a pool of buffers. */
#include "bench/buffer_pool.h"

#include "bench/fill.h"

opdock_status buffer_pool_create(struct buffer_pool *pool, opdock_device *device, size_t bytes,
                                 const opdock_case *example) {
    const size_t distinct = example->bytes[0] / (example->tensors[0].dtype.bits / 8U);
    *pool = (struct buffer_pool){.device = device, .bytes = bytes};
    opdock_status status = allocate_filled(device, example, 0, 0, bytes, distinct, &pool->inputs);
    if (status == OPDOCK_OK)
        status = opdock_allocate(device, bytes, &pool->outputs);
    return status == OPDOCK_OK ? opdock_allocate(device, bytes, &pool->workspace) : status;
}

void buffer_pool_destroy(struct buffer_pool *pool) {
    if (!pool->device)
        return;
    opdock_release(pool->device, pool->inputs);
    opdock_release(pool->device, pool->outputs);
    opdock_release(pool->device, pool->workspace);
}
