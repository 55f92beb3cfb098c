/* Finds and loads a vendor's shared library. */
#include <opdock/sdk/library.h>

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* With RTLD_NOLOAD, dlopen searches as ever, and sets an error only if it finds no file. */
opdock_status opdock_library_find(const opdock_host *host, const char *soname) {
    dlerror();
    void *loaded = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
    const char *error = loaded ? NULL : dlerror();
    if (loaded)
        dlclose(loaded);
    return error ? host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", error) : OPDOCK_OK;
}

bool opdock_library_load(const char *soname, const opdock_symbol *symbols, size_t count,
                         char *reason, size_t capacity) {
    void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    void *found = library;
    for (size_t i = 0; found && i < count; i++) {
        found = dlsym(library, symbols[i].name);
        memcpy(symbols[i].pointer, &found, sizeof found);
    }
    if (!found)
        snprintf(reason, capacity, "%s", dlerror());
    return found != NULL;
}
