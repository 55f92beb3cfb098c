/* A host that links only libdl. It blends two rows of numbers and compares the blend with a
 * threshold, on whichever device it is told, or on the config's default.
 *
 *   host PREFIX/lib/libopdock.so.0 [DEVICE] */
#include <opdock/ops.h>

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { COUNT = 8 };

static const opdock_api *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "opdock_get_api") : NULL;
    if (!symbol) {
        fprintf(stderr, "host: %s\n", dlerror());
        return NULL;
    }
    opdock_get_api_fn *get_api = NULL;
    memcpy(&get_api, &symbol, sizeof symbol);
    const opdock_api *api = get_api(OPDOCK_ABI);
    if (!api)
        fprintf(stderr, "host: %s is of another major version\n", path);
    return api;
}

/* The host owns one buffer on the device, and the tensors are views of it. */
struct memory {
    float start[COUNT], end[COUNT];
    bool above[COUNT];
};

static opdock_tensor view(void *buffer, opdock_place place, opdock_type type, size_t offset) {
    static const int64_t shape[] = {COUNT};
    return (opdock_tensor){.data = buffer,
                           .device = place,
                           .ndim = 1,
                           .dtype = opdock_dtype_of(type),
                           .shape = shape,
                           .byte_offset = offset};
}

static opdock_status compute(const opdock_ops *ops, opdock_device *device, void *buffer,
                             const opdock_options *options) {
    const opdock_api *api = ops->api;
    const opdock_device_info *info = api->device_describe(device);
    struct memory memory = {.start = {0, 1, 2, 3, 4, 5, 6, 7}, .end = {8, 9, 10, 11, 0, 1, 2, 3}};
    opdock_tensor start = view(buffer, info->place, OPDOCK_F32, offsetof(struct memory, start));
    opdock_tensor end = view(buffer, info->place, OPDOCK_F32, offsetof(struct memory, end));
    opdock_tensor above = view(buffer, info->place, OPDOCK_BOOL, offsetof(struct memory, above));

    const opdock_value args[] = {opdock_tensor_value(&start), opdock_tensor_value(&end),
                                 opdock_float_value(0.25)};
    opdock_plan plan = {.size = sizeof plan};
    opdock_status status = api->query(device, ops->lerp, args, 3, options, &plan);
    if (status == OPDOCK_OK)
        status = api->transfer(device, OPDOCK_TO_DEVICE, buffer, 0, &memory, sizeof memory,
                               options->stream);
    if (status == OPDOCK_OK)
        status = opdock_lerp(ops, device, &start, &end, opdock_float_value(0.25), &start, options);
    if (status == OPDOCK_OK)
        status = opdock_gt(ops, device, opdock_tensor_value(&start), opdock_int_value(4), &above,
                           options);
    if (status == OPDOCK_OK)
        status = api->transfer(device, OPDOCK_TO_HOST, buffer, 0, &memory, sizeof memory,
                               options->stream);
    if (status != OPDOCK_OK)
        return status;

    printf("lerp on %s by %s:", info->name, plan.impl);
    for (int i = 0; i < COUNT; i++)
        printf(" %g%s", (double)memory.start[i], memory.above[i] ? "*" : "");
    printf("\n");
    return OPDOCK_OK;
}

static opdock_status run_on(const opdock_ops *ops, opdock_device *device) {
    const opdock_api *api = ops->api;
    opdock_options options = {.size = sizeof options};
    void *buffer = NULL;
    opdock_status status = api->stream_create(device, &options.stream);
    if (status == OPDOCK_OK)
        status = api->allocate(device, sizeof(struct memory), &buffer);
    if (status == OPDOCK_OK)
        status = compute(ops, device, buffer, &options);
    api->release(device, buffer);
    api->stream_destroy(device, options.stream);
    return status;
}

int main(int argc, char **argv) {
    const opdock_api *api = load(argc > 1 ? argv[1] : "libopdock.so.0");
    if (!api)
        return 1;
    opdock_context *context = NULL;
    opdock_device *device = NULL;
    opdock_ops ops;
    opdock_status status = api->open(NULL, &context);
    if (status == OPDOCK_OK)
        status = api->device_open(context, argc > 2 ? argv[2] : NULL, &device);
    if (status == OPDOCK_OK)
        status = opdock_ops_find(api, context, &ops);
    if (status == OPDOCK_OK)
        status = run_on(&ops, device);
    if (status != OPDOCK_OK)
        fprintf(stderr, "host: %s\n", api->last_error());
    api->close(context);
    return status != OPDOCK_OK;
}
