/* Copies of dense tensors that choose by where those lie, on the cpu and on the device "fussy",
 * whose buffers are opaque:
 *
 *   aligned   priority 300   both start on 64 bytes, and are apart
 *   apart     priority 200   they are apart, as their `data` tells
 *   inplace   priority 150   they are one */
#include "heap.h"

static opdock_status count(const opdock_host *host, int32_t *devices) {
    (void)host;
    *devices = 1;
    return OPDOCK_OK;
}

static opdock_status open_device(const opdock_host *host, int32_t index, opdock_opened *opened) {
    (void)host, (void)index;
    opened->model = "Fussy";
    return OPDOCK_OK;
}

static char *start_of(const opdock_arg *arg) {
    return (char *)((uintptr_t)arg->value.as.tensor->data + arg->value.as.tensor->byte_offset);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_arg *src = &job->args[0];
    const opdock_arg *out = &job->args[1];
    const bool opaque = !job->native;
    *scratch_bytes = 0;
    if (!src->dense || !out->dense || src->type != out->type || src->count != out->count)
        return "it takes dense tensors that are alike";
    if (strcmp(job->data, "inplace") == 0)
        return start_of(src) == start_of(out) ? NULL : "they are apart";
    if (strcmp(job->data, "apart") == 0)
        return start_of(src) != start_of(out) ? NULL : "they are one";
    if (opaque ? start_of(src) == start_of(out) : src->first == out->first)
        return "they are one";
    return ((uintptr_t)src->first | (uintptr_t)out->first) % 64 ? "they are not aligned" : NULL;
}

static opdock_status run(const opdock_job *job) {
    const opdock_arg *out = &job->args[1];
    memmove(start_of(out), start_of(job->args), (size_t)(out->count * opdock_type_size(out->type)));
    return OPDOCK_OK;
}

#define IMPL(impl_name, impl_kind, rank)                                                           \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = "copy", .kind = (impl_kind),       \
        .data = (impl_name), .fixed_priority = (rank), .accepts = accepts, .run = run              \
    }
#define IMPLS(kind) IMPL("aligned", kind, 300), IMPL("apart", kind, 200), IMPL("inplace", kind, 150)

static const opdock_impl *const impls[] = {IMPLS("cpu"), IMPLS("fussy"), NULL};
static const opdock_driver driver = {.size = sizeof driver,
                                     .traits = OPDOCK_OPAQUE_BUFFERS,
                                     .kind = "fussy",
                                     .count = count,
                                     .open = open_device,
                                     HEAP_FUNCTIONS};
static const opdock_plugin self = {.size = sizeof self,
                                   .abi = OPDOCK_ABI,
                                   .name = "fussy",
                                   .drivers = (const opdock_driver *const[]){&driver, NULL},
                                   .impls = impls};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    (void)host;
    *plugin = &self;
    return OPDOCK_OK;
}
