/* Copies bytes from a staging buffer to the output. */
#include "kernels.h"
#include "plugin.h"
#include "simd/vec.h"

INLINE void store_cached(char *to, const char *from, int64_t bytes) {
    if (bytes < VEC_BYTES) {
        vec_store_part(to, vec_load_part(from, (size_t)bytes), (size_t)bytes);
        return;
    }
    const int64_t last = bytes - VEC_BYTES;
    vec_store(to, vec_load(from, VEC_BYTES), false);
    for (int64_t at = VEC_BYTES - (int64_t)((uintptr_t)to % VEC_BYTES); at < last; at += VEC_BYTES)
        vec_store(to + at, vec_load(from + at, VEC_BYTES), false);
    vec_store(to + last, vec_load(from + last, VEC_BYTES), false);
}

/* Only whole cache lines use non-temporal stores, since memory takes far longer over a partial
 * one. */
void FOR_ISA(store_bytes)(char *to, const char *from, int64_t bytes, bool stream) {
    int64_t at = (int64_t)(-(uintptr_t)to % LINE_BYTES);
    if (!stream || bytes < at + LINE_BYTES) {
        store_cached(to, from, bytes);
        return;
    }
    if (at)
        store_cached(to, from, at);
    for (; at + LINE_BYTES <= bytes; at += LINE_BYTES)
#pragma GCC unroll 4
        for (int part = 0; part < LINE_BYTES; part += VEC_BYTES)
            vec_stream(to + at + part, vec_load(from + at + part, VEC_BYTES));
    if (at < bytes)
        store_cached(to + at, from + at, bytes - at);
}
