/* Holds device memory that is allocated and filled once, for timing many cases one after
 * another. */
#ifndef OPDOCK_TOOLS_BUFFER_POOL_H
#define OPDOCK_TOOLS_BUFFER_POOL_H

#include <opdock/opdock.h>

/* Inputs and outputs are kept apart, so that one case's results do not become the next one's
 * inputs. */
struct buffer_pool {
    opdock_device *device;
    size_t bytes; /* of each of the three buffers */
    void *inputs, *outputs, *workspace;
};

/* Fills the inputs by repeating random values for the first tensor of `example`. Destroy the pool
 * even if this fails. */
opdock_status buffer_pool_create(struct buffer_pool *pool, opdock_device *device, size_t bytes,
                                 const opdock_case *example);
/* A pool that is all zeros may be destroyed too. */
void buffer_pool_destroy(struct buffer_pool *pool);

#endif
