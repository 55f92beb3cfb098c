/* Opens a device: finds its driver, attaches the plugins that serve it, and builds its routes. */
#include "context/context.h"

#include <stdio.h>
#include <string.h>

static opdock_status attach(opdock_device *device, const struct plugin *plugin) {
    opdock_context *context = device->context;
    struct attachment *attachment = arena_array(&context->arena, 1, sizeof *attachment);
    if (!attachment)
        return OPDOCK_ERROR_MEMORY;
    attachment->plugin = plugin;
    if (plugin->def.attach) {
        intptr_t previous = 0;
        TRY(device_enter(device, &previous));
        opdock_status status = plugin->def.attach(&host_services, device->info.kind,
                                                  device->opened.native, &attachment->state);
        device_leave(device, previous);
        if (status == OPDOCK_ERROR_MEMORY)
            return WRAP_FAILURE(status, "%s on %s", plugin->name, device->info.name);
        if (status != OPDOCK_OK) {
            wrap_message("%s declined %s", plugin->name, device->info.name);
            log_line(&context->log, LOG_INFO, "%s", opdock_last_error());
            attachment->refusal = arena_format(&context->arena, "%s", opdock_last_error());
            if (!attachment->refusal)
                return OPDOCK_ERROR_MEMORY;
        }
    }
    APPEND(device->attachments, attachment);
    return OPDOCK_OK;
}

/* Sets the plugin aside unless the probe program can open the device with it. */
static opdock_status probe_on(opdock_context *context, struct plugin *plugin,
                              const struct driver *driver, const char *device, const char *model) {
    const opdock_status status = probe(&context->registry, plugin, driver->plugin, device, model);
    return status == OPDOCK_OK ? status : plugin_set_aside(&context->registry, plugin, status);
}

static opdock_status set_up(opdock_device *device, int32_t index) {
    opdock_context *context = device->context;
    const opdock_driver *driver = &device->driver->def;
    static const char *const no_ceilings[] = {NULL};
    device->info = (opdock_device_info){
        .size = sizeof device->info,
        .traits = driver->traits,
        .name = arena_format(&context->arena, "%s:%d", driver->kind, index),
        .kind = driver->kind,
        .model = device->opened.model ? device->opened.model : "",
        .place = {driver->dlpack_type ? driver->dlpack_type : OPDOCK_DL_EXT_DEV, index},
        .cache_bytes = device->opened.cache_bytes,
        .ceilings = driver->ceilings ? driver->ceilings : no_ceilings};
    if (!device->info.name)
        return OPDOCK_ERROR_MEMORY;
    EACH (struct plugin, plugin, context->registry.plugins) {
        if (!nodes_contain(plugin->provides, driver->kind))
            continue;
        TRY(plugin_load(&context->registry, plugin));
        if (plugin->state == PLUGIN_LOADED && plugin != device->driver->plugin)
            TRY(probe_on(context, plugin, device->driver, device->info.name, device->info.model));
        if (plugin->state == PLUGIN_LOADED) {
            TRY(definitions_load(device, plugin));
            TRY(attach(device, plugin));
        }
    }
    EACH (const struct impl, steps, context->registry.composite.impls)
        TRY(load_callees(&context->registry, steps));
    device->instrumented = context->recorder || context->registry.tracer;
    TRY(routes_build(device));
    TRY(counters_create(device));
    if (!context->config.fallback || strcmp(driver->kind, OPDOCK_DEFAULT_DEVICE) == 0)
        return OPDOCK_OK;
    opdock_status status = device_open(context, OPDOCK_DEFAULT_DEVICE, &device->fallback);
    if (status == OPDOCK_ERROR_NOT_FOUND)
        return FAIL_AT(context->config.fallback, "cannot fall back to the host: %s",
                       opdock_last_error());
    return status;
}

static opdock_status open_named(opdock_context *context, const char *name, opdock_device **out) {
    char kind[64];
    const char *colon = strchrnul(name, ':');
    int64_t index = 0;
    snprintf(kind, sizeof kind, "%.*s", (int)(colon - name), name);
    if (!is_name(kind) || (*colon && (!parse_integer(colon + 1, &index) || index < 0)))
        return FAIL(OPDOCK_ERROR_VALUE, "\"%s\" is no device; write KIND or KIND:INDEX", name);
    EACH (opdock_device, device, context->devices) {
        if (strcmp(device->info.kind, kind) == 0 && device->info.place.id == index) {
            *out = device;
            return OPDOCK_OK;
        }
    }
    struct driver *driver = NULL;
    TRY(driver_find(&context->registry, kind, &driver));
    if (index >= driver->count)
        return FAIL(OPDOCK_ERROR_NOT_FOUND, "no device \"%s\": the last is %s:%d", name, kind,
                    driver->count - 1);
    char whole_name[96];
    snprintf(whole_name, sizeof whole_name, "%s:%d", kind, (int)index);
    TRY(probe_on(context, driver->plugin, driver, whole_name, NULL));
    if (driver->plugin->state != PLUGIN_LOADED)
        return open_named(context, name, out); /* another plugin may drive the kind */
    opdock_device *device = arena_array(&context->arena, 1, sizeof *device);
    if (!device)
        return OPDOCK_ERROR_MEMORY;
    *device = (opdock_device){.context = context,
                              .registry = &context->registry,
                              .recorder = context->recorder,
                              .driver = driver,
                              .opened = {.size = sizeof(opdock_opened)}};
    opdock_status status = driver->def.open(&host_services, (int32_t)index, &device->opened);
    if (status != OPDOCK_OK)
        return WRAP_FAILURE(status == OPDOCK_ERROR_MEMORY ? status : OPDOCK_ERROR_DEVICE,
                            "opening %s", name);
    status = set_up(device, (int32_t)index);
    if (status != OPDOCK_OK) {
        device_close(device);
        return status;
    }
    log_line(&context->log, LOG_INFO, "opened %s (%s)", device->info.name, device->info.model);
    APPEND(context->devices, device);
    *out = device;
    return OPDOCK_OK;
}

opdock_status device_open(opdock_context *context, const char *name, opdock_device **device) {
    struct nodes defaults = context->config.devices;
    if (name || !defaults.count)
        return open_named(context, name ? name : OPDOCK_DEFAULT_DEVICE, device);
    for (size_t i = 0; i < defaults.count; i++) {
        opdock_status status = open_named(context, defaults.items[i]->text, device);
        if (status == OPDOCK_ERROR_VALUE)
            return FAIL_AT(defaults.items[i], "%s", opdock_last_error());
        if (status != OPDOCK_ERROR_NOT_FOUND)
            return status;
        log_line(&context->log, LOG_INFO, "%s", opdock_last_error());
    }
    return FAIL(OPDOCK_ERROR_NOT_FOUND, "%s: none of these devices exists; %s",
                defaults.items[0]->where, opdock_last_error());
}

void device_close(opdock_device *device) {
    for (size_t i = 0; i < PLACEHOLDERS; i++)
        opdock_release(device, device->placeholders[i]);
    intptr_t previous = 0;
    const opdock_driver *driver = &device->driver->def;
    bool entered = driver->enter && driver->enter(device->opened.state, &previous) == OPDOCK_OK;
    EACH (const struct attachment, attachment, device->attachments)
        if (!attachment->refusal && attachment->plugin->def.detach)
            attachment->plugin->def.detach(attachment->state);
    if (entered)
        device_leave(device, previous);
    if (driver->close)
        driver->close(device->opened.state);
    counters_destroy(device);
}

static const opdock_device *last_device(const opdock_context *context) {
    const opdock_device *last = context->devices;
    while (last && last->next)
        last = last->next;
    return last;
}

opdock_status opdock_device_open(opdock_context *context, const char *name,
                                 opdock_device **device) {
    NEED(context);
    NEED(device);
    TRY(context_lock(context));
    opdock_device *opened = NULL;
    const opdock_device *last = last_device(context);
    opdock_status status = device_open(context, name, &opened);
    if (status == OPDOCK_OK && last != last_device(context))
        status = unmatched_warn(context);
    if (status == OPDOCK_OK)
        *device = opened;
    pthread_mutex_unlock(&context->lock);
    return status;
}
