/* Passes requests for memory, streams, events and graphs on to the device's driver. */
#include "device/device.h"

static opdock_status finish(const opdock_device *device, intptr_t previous, opdock_status status) {
    device_leave(device, previous);
    return status == OPDOCK_OK ? status : WRAP_FAILURE(status, "%s", device->info.name);
}

/* Does nothing for a NULL handle, or for a function that the driver lacks. */
static opdock_status pass_handle(const opdock_device *device,
                                 opdock_status (*function)(void *state, void *handle),
                                 void *handle) {
    if (!handle || !function)
        return OPDOCK_OK;
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    return finish(device, previous, function(device->opened.state, handle));
}

static opdock_status lacking(const opdock_device *device, const char *what) {
    return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s has no %s", device->info.name, what);
}

opdock_status opdock_memory_describe(opdock_device *device, opdock_memory_info *info) {
    NEED(device);
    NEED(info);
    if (!device->driver->def.memory_describe)
        return lacking(device, "figures of its memory");
    intptr_t previous = 0;
    opdock_memory_info found = {0};
    TRY(device_enter(device, &previous));
    TRY(finish(device, previous,
               device->driver->def.memory_describe(device->opened.state, &found)));
    *info = found;
    return OPDOCK_OK;
}

opdock_status opdock_allocate(opdock_device *device, size_t bytes, void **memory) {
    NEED(device);
    NEED(memory);
    intptr_t previous = 0;
    void *made = NULL;
    TRY(device_enter(device, &previous));
    TRY(finish(device, previous,
               device->driver->def.allocate(device->opened.state, bytes ? bytes : 1, &made)));
    *memory = made;
    return OPDOCK_OK;
}

opdock_status opdock_release(opdock_device *device, void *memory) {
    NEED(device);
    return pass_handle(device, device->driver->def.release, memory);
}

opdock_status opdock_transfer(opdock_device *device, opdock_direction direction, void *memory,
                              size_t offset, void *host, size_t bytes, void *stream) {
    NEED(device);
    if (!bytes)
        return OPDOCK_OK;
    NEED(memory);
    NEED(host);
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    return finish(device, previous,
                  device->driver->def.transfer(device->opened.state, direction, memory, offset,
                                               host, bytes, stream));
}

opdock_status opdock_synchronize(opdock_device *device, void *stream) {
    NEED(device);
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    return finish(device, previous, device->driver->def.synchronize(device->opened.state, stream));
}

opdock_status opdock_stream_create(opdock_device *device, void **stream) {
    NEED(device);
    NEED(stream);
    void *made = NULL;
    if (device->driver->def.stream_create) {
        intptr_t previous = 0;
        TRY(device_enter(device, &previous));
        TRY(finish(device, previous,
                   device->driver->def.stream_create(device->opened.state, &made)));
    }
    *stream = made;
    return OPDOCK_OK;
}

opdock_status opdock_stream_destroy(opdock_device *device, void *stream) {
    NEED(device);
    return pass_handle(device, device->driver->def.stream_destroy, stream);
}

opdock_status opdock_event_record(opdock_device *device, void *stream, void **event) {
    NEED(device);
    NEED(event);
    const opdock_driver *driver = &device->driver->def;
    intptr_t previous = 0;
    void *made = NULL;
    TRY(device_enter(device, &previous));
    TRY(finish(device, previous,
               driver->event_record ? driver->event_record(device->opened.state, stream, &made)
                                    : driver->synchronize(device->opened.state, stream)));
    *event = made;
    return OPDOCK_OK;
}

opdock_status opdock_event_follow(opdock_device *device, void *event, void *stream) {
    NEED(device);
    if (!event || !device->driver->def.event_follow)
        return OPDOCK_OK;
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    return finish(device, previous,
                  device->driver->def.event_follow(device->opened.state, event, stream));
}

opdock_status opdock_event_wait(opdock_device *device, void *event) {
    NEED(device);
    return pass_handle(device, device->driver->def.event_wait, event);
}

opdock_status opdock_event_destroy(opdock_device *device, void *event) {
    NEED(device);
    return pass_handle(device, device->driver->def.event_destroy, event);
}

opdock_status opdock_capture_begin(opdock_device *device, void *stream) {
    NEED(device);
    if (!device->driver->def.capture_begin)
        return lacking(device, "graphs");
    NEED(stream);
    return pass_handle(device, device->driver->def.capture_begin, stream);
}

opdock_status opdock_capture_end(opdock_device *device, void *stream, void **graph) {
    NEED(device);
    NEED(graph);
    if (!device->driver->def.capture_end)
        return lacking(device, "graphs");
    intptr_t previous = 0;
    void *made = NULL;
    TRY(device_enter(device, &previous));
    TRY(finish(device, previous,
               device->driver->def.capture_end(device->opened.state, stream, &made)));
    *graph = made;
    return OPDOCK_OK;
}

opdock_status opdock_graph_launch(opdock_device *device, void *graph, void *stream) {
    NEED(device);
    if (!device->driver->def.graph_launch)
        return lacking(device, "graphs");
    NEED(graph);
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    return finish(device, previous,
                  device->driver->def.graph_launch(device->opened.state, graph, stream));
}

opdock_status opdock_graph_destroy(opdock_device *device, void *graph) {
    NEED(device);
    return pass_handle(device, device->driver->def.graph_destroy, graph);
}

opdock_status device_placeholder(const opdock_device *device, uint32_t index, void **handle) {
    opdock_device *own = (opdock_device *)device;
    if (!own->placeholders[index]) {
        void *made = NULL;
        void *none = NULL;
        TRY(opdock_allocate(own, 1, &made));
        if (!atomic_compare_exchange_strong(&own->placeholders[index], &none, made))
            TRY(opdock_release(own, made));
    }
    *handle = own->placeholders[index];
    return OPDOCK_OK;
}

bool is_placeholder(const opdock_device *device, const void *handle) {
    for (size_t i = 0; i < PLACEHOLDERS; i++)
        if (device->placeholders[i] == handle)
            return true;
    return false;
}

const opdock_device_info *opdock_device_describe(const opdock_device *device) {
    return device ? &device->info : NULL;
}
