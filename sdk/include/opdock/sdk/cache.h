/* A cache on disk, for a plugin that compiles kernels at run time.
 *
 * It never fails: what cannot be read is a miss, and what cannot be written is dropped. Any threads
 * and processes may share one. */
#ifndef OPDOCK_SDK_CACHE_H
#define OPDOCK_SDK_CACHE_H

#include <opdock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the path opdock/NAME in $XDG_CACHE_HOME, or else in ~/.cache, to be freed with free().
 * Returns NULL if there is no such place, as for a privileged process. Nothing is created. */
char *opdock_cache_folder(const char *name);

/* Returns the value stored under exactly this key, to be freed with free(), or NULL. An entry is
 * trusted only if this user owns the folder and the file, and no one else may write to them. */
void *opdock_cache_load(const char *folder, const char *key, size_t *bytes);

/* Stores an entry atomically, and creates the folder, private to this user, if needed. Then evicts
 * the least recently used entries until they total at most `limit` bytes. */
void opdock_cache_store(const char *folder, const char *key, const void *value, size_t bytes,
                        uint64_t limit);

#ifdef __cplusplus
}
#endif
#endif
