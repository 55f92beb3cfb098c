/* Memory that is handed out piece by piece and freed all at once. */
#include "base/base.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef OPDOCK_SANITIZED /* one block per piece, so that each is bounds-checked and can fail */
enum { CHUNK_BYTES = 1, ALIGNMENT = 1 };
#else
enum { CHUNK_BYTES = 16384, ALIGNMENT = alignof(max_align_t) };
#endif

struct chunk {
    struct chunk *next;
    alignas(max_align_t) char bytes[];
};

void *arena_array(struct arena *arena, size_t count, size_t size) {
    size_t bytes = 0;
    bool too_large = __builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2;
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (too_large || !arena->chunks || bytes > arena->left) {
        size_t room = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        struct chunk *chunk = too_large ? NULL : calloc(1, sizeof *chunk + room);
        if (!chunk) {
            (void)OUT_OF_MEMORY();
            return NULL;
        }
        chunk->next = arena->chunks;
        arena->chunks = chunk;
        arena->left = room;
    }
    arena->left -= bytes;
    return arena->chunks->bytes + arena->left;
}

char *arena_format(struct arena *arena, const char *format, ...) {
    char small[256];
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(small, sizeof small, format, args) + 1;
    va_end(args);
    char *text = arena_array(arena, size, 1);
    if (text && size <= sizeof small)
        return memcpy(text, small, size);
    if (text) {
        va_start(args, format);
        vsnprintf(text, size, format, args);
        va_end(args);
    }
    return text;
}

void arena_free(struct arena *arena) {
    while (arena->chunks) {
        struct chunk *chunk = arena->chunks;
        arena->chunks = chunk->next;
        free(chunk);
    }
}
