/* Copies a contiguous run of elements to another dtype.
 *
 * For non-temporal stores, it converts into a staging buffer whose end falls on a cache line
 * boundary of the output. The buffer is small, so that memory reads and writes overlap. */
#include "cast.h"

#include <stdalign.h>

enum { STAGE_BYTES = 512 };

void cast_run(const struct isa *isa, const opdock_type *types, char *to, const char *from,
              int64_t count, bool stream, int64_t ahead) {
    const int out_log2 = __builtin_ctz((unsigned)opdock_type_size(types[0]));
    const int source_log2 = __builtin_ctz((unsigned)opdock_type_size(types[1]));
    alignas(LINE_BYTES) char stage[STAGE_BYTES];
    if (!stream) {
        isa->convert(to, types[0], from, types[1], count);
        return;
    }
    while (count) {
        const int64_t fit = (STAGE_BYTES - (int64_t)((uintptr_t)to % LINE_BYTES)) >> out_log2;
        const int64_t part = count < fit ? count : fit;
        for (int64_t at = 0; ahead && at < part << source_log2; at += LINE_BYTES)
            __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)(at + ahead)), 0, 2);
        isa->convert(stage, types[0], from, types[1], part);
        isa->store_bytes(to, stage, part << out_log2, true);
        to += part << out_log2;
        from += part << source_log2;
        count -= part;
    }
}
