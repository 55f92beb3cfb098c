/* A vendor's shared library, which a thin plugin loads at its first use. */
#ifndef OPDOCK_SDK_LIBRARY_H
#define OPDOCK_SDK_LIBRARY_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For opdock_plugin_entry: fails with OPDOCK_ERROR_UNSUPPORTED, which skips the plugin, unless the
 * library is loaded or the dynamic linker can find it. It loads nothing. */
opdock_status opdock_library_find(const opdock_host *host, const char *soname);

typedef struct opdock_symbol {
    const char *name;
    void *pointer; /* to the function pointer that is to be set */
} opdock_symbol;

/* Loads the library for good, or shares the copy that the process has, and looks up each symbol in
 * it or in what it links. Returns false, with the reason, if either fails. */
bool opdock_library_load(const char *soname, const opdock_symbol *symbols, size_t count,
                         char *reason, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
