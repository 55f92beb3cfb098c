/* The memory of a fake device: the host's heap, behind a driver's functions. */
#ifndef OPDOCK_TESTS_HEAP_H
#define OPDOCK_TESTS_HEAP_H

#include <opdock/plugin.h>

#include <stdlib.h>
#include <string.h>

static opdock_status heap_allocate(void *state, size_t bytes, void **memory) {
    (void)state;
    return posix_memalign(memory, 256, bytes) == 0 ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

static opdock_status heap_release(void *state, void *memory) {
    (void)state;
    free(memory);
    return OPDOCK_OK;
}

static opdock_status heap_transfer(void *state, opdock_direction direction, void *memory,
                                   size_t offset, void *host, size_t bytes, void *stream) {
    (void)state, (void)stream;
    char *there = (char *)memory + offset;
    memcpy(direction == OPDOCK_TO_HOST ? host : there, direction == OPDOCK_TO_HOST ? there : host,
           bytes);
    return OPDOCK_OK;
}

static opdock_status heap_synchronize(void *state, void *stream) {
    (void)state, (void)stream;
    return OPDOCK_OK;
}

#define HEAP_FUNCTIONS                                                                             \
    .allocate = heap_allocate, .release = heap_release, .transfer = heap_transfer,                 \
    .synchronize = heap_synchronize

#endif
