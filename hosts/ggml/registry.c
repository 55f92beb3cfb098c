/* The entry points. They load libopdock, and offer its devices to ggml. */
#include "backend.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

opdock_context *context;
opdock_ops ops;

enum { MOST_DEVICES = 64 };

static struct device devices[MOST_DEVICES];
static struct ggml_backend_device embeddings;
static ggml_backend_dev_t offered[MOST_DEVICES + 1];
static size_t offered_count;

static const char *get_name(ggml_backend_reg_t reg) {
    (void)reg;
    return "opdock";
}

static size_t get_device_count(ggml_backend_reg_t reg) {
    (void)reg;
    return offered_count;
}

static ggml_backend_dev_t get_device(ggml_backend_reg_t reg, size_t index) {
    (void)reg;
    return offered[index];
}

static void *get_proc_address(ggml_backend_reg_t reg, const char *name) {
    const ggml_backend_set_n_threads_t function = stream_set_threads;
    void *address = NULL;
    (void)reg;
    if (strcmp(name, "ggml_backend_set_n_threads") == 0)
        memcpy(&address, &function, sizeof address);
    return address;
}

static struct ggml_backend_reg registry = {.api_version = GGML_BACKEND_API_VERSION,
                                           .iface = {.get_name = get_name,
                                                     .get_device_count = get_device_count,
                                                     .get_device = get_device,
                                                     .get_proc_address = get_proc_address}};

/* That of the config's default device, but cuda goes before the cpu. */
static const char *preferred_kind(opdock_device *preset, opdock_device **all, uint32_t count) {
    const char *kind = ops.api->device_describe(preset)->kind;
    for (uint32_t i = 0; i < count && strcmp(kind, "cpu") == 0; i++)
        if (strcmp(ops.api->device_describe(all[i])->kind, "cuda") == 0)
            kind = "cuda";
    return kind;
}

static void offer(opdock_device *handle, ggml_backend_reg_t reg, enum ggml_backend_dev_type type) {
    struct device *device = &devices[offered_count];
    device->handle = handle;
    device_init(device, reg, type);
    offered[offered_count++] = &device->ggml;
}

/* Unless it is told otherwise, llama.cpp uses every GPU, or else the integrated GPUs that share the
 * first one's registry. So the other kinds pose as integrated, under a registry of their own.
 *
 * It gives the input embeddings to an accelerator, and never to a GPU. With one on the same
 * buffers, a table that is also the output's weight is stored once, and no rows are sent. */
static void offer_devices(opdock_device *preset, opdock_device **all, uint32_t count) {
    static struct ggml_backend_reg on_request;
    const char *kind = preferred_kind(preset, all, count);
    const bool on_host = strcmp(kind, "cpu") == 0;
    on_request = registry;
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(ops.api->device_describe(all[i])->kind, kind) == 0)
            offer(all[i], &registry,
                  on_host ? GGML_BACKEND_DEVICE_TYPE_IGPU : GGML_BACKEND_DEVICE_TYPE_GPU);
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(ops.api->device_describe(all[i])->kind, kind) != 0)
            offer(all[i], &on_request, GGML_BACKEND_DEVICE_TYPE_IGPU);
    embeddings = devices[0].ggml;
    offered[offered_count++] = &embeddings;
}

/* Returns why it cannot, or NULL. */
static const char *open_opdock(void) {
    void *library = dlopen(OPDOCK_SONAME, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "opdock_get_api") : NULL;
    if (!symbol)
        return dlerror();
    opdock_get_api_fn *get_api = NULL;
    memcpy(&get_api, &symbol, sizeof symbol);
    const opdock_api *api = get_api(OPDOCK_ABI);
    if (!api || api->size < sizeof *api)
        return OPDOCK_SONAME " is too old, or of another major version";
    opdock_device *preset = NULL;
    opdock_device *all[MOST_DEVICES];
    uint32_t count = 0;
    if (api->open(NULL, &context) || opdock_ops_find(api, context, &ops) ||
        api->device_open(context, NULL, &preset) ||
        api->devices(context, all, MOST_DEVICES, &count))
        return api->last_error();
    offer_devices(preset, all, MIN(count, (uint32_t)MOST_DEVICES));
    return NULL;
}

/* llama-bench silences ggml's log, so the reason goes to standard error. */
static void start(void) {
    const char *why = layout_mismatch();
    why = why ? why : open_opdock();
    if (why)
        fprintf(stderr, "running without opdock: %.*s\n", (int)strcspn(why, "\n"), why);
}

OPDOCK_EXPORT ggml_backend_reg_t ggml_backend_init(void);
OPDOCK_EXPORT void llama_backend_init(void);

ggml_backend_reg_t ggml_backend_init(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return &registry;
}

/* For LD_PRELOAD. A llama.cpp that has its backends linked in looks for no others. */
void llama_backend_init(void) {
    void *symbol = dlsym(RTLD_NEXT, "llama_backend_init");
    void (*original)(void) = NULL;
    memcpy(&original, &symbol, sizeof symbol);
    if (!original)
        return;
    original();
    if (get_device_count(ggml_backend_init()))
        ggml_backend_register(&registry);
}
