/* A hash that is the same on every machine. */
#ifndef OPDOCK_SDK_HASH_H
#define OPDOCK_SDK_HASH_H

#include <stddef.h>
#include <stdint.h>

/* Adds bytes to `hash`, by FNV-1a. */
static inline uint64_t opdock_hash(uint64_t hash, const void *bytes, size_t count) {
    for (const unsigned char *byte = (const unsigned char *)bytes; count--; byte++)
        hash = (hash ^ *byte) * 0x100000001b3U;
    return hash;
}

#endif
