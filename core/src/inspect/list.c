/* Loads every plugin and opens every device. opdock_list describes them as JSON. */
#include "inspect/inspect.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A kind with no device here is not a failure. A device that does not open gives a warning. */
static opdock_status open_kind(opdock_context *context, const char *kind) {
    struct driver *driver = NULL;
    opdock_status status = driver_find(&context->registry, kind, &driver);
    if (status != OPDOCK_OK)
        return status == OPDOCK_ERROR_NOT_FOUND ? OPDOCK_OK : status;
    for (int32_t index = 0; index < driver->count; index++) {
        char name[96];
        opdock_device *device = NULL;
        snprintf(name, sizeof name, "%s:%d", kind, index);
        status = device_open(context, name, &device);
        if (status == OPDOCK_ERROR_NOT_FOUND) /* its driver has failed a probe */
            break;
        TRY(status == OPDOCK_ERROR_DEVICE ? warn(&context->log) : status);
    }
    return OPDOCK_OK;
}

static opdock_status load_all(opdock_context *context) {
    EACH (const struct plugin, plugin, context->registry.plugins)
        for (size_t i = 0; plugin->owns_name && i < plugin->devices.count; i++)
            TRY(open_kind(context, plugin->devices.items[i]->text));
    EACH (struct plugin, plugin, context->registry.plugins)
        if (!plugin->provides.count || plugin->devices.count)
            TRY(plugin_load(&context->registry, plugin));
    EACH (struct plugin, plugin, context->registry.plugins)
        TRY(definitions_check(&context->registry, plugin));
    TRY(route_late_ops(context));
    TRY(unmatched_warn(context));
    return profiles_warn_unused(&context->registry);
}

static void write_plugins(opdock_text *json, const opdock_context *context) {
    static const char *const states[] = {"skipped", "loaded", "skipped", "failed"};
    opdock_json_open(json, "plugins", '[');
    EACH (const struct plugin, plugin, context->registry.plugins) {
        bool unneeded = plugin->state == PLUGIN_PENDING;
        opdock_json_open(json, NULL, '{');
        opdock_json_string(json, "name", plugin->name);
        opdock_json_string(json, "state", states[plugin->state]);
        opdock_json_string(json, "reason",
                           unneeded ? "no device here is of a kind that it provides"
                                    : plugin->reason);
        opdock_json_string(json, "version", plugin->version);
        opdock_json_string(json, "vendor", plugin->vendor);
        opdock_json_string(json, "manifest", plugin->path);
        opdock_json_string(json, "library", plugin->library);
        opdock_json_open(json, "devices", '[');
        for (size_t i = 0; i < plugin->devices.count; i++)
            opdock_json_string(json, NULL, plugin->devices.items[i]->text);
        opdock_json_close(json, ']');
        opdock_json_close(json, '}');
    }
    opdock_json_close(json, ']');
}

static void write_devices(opdock_text *json, const opdock_context *context) {
    opdock_json_open(json, "devices", '[');
    EACH (const opdock_device, device, context->devices) {
        opdock_json_open(json, NULL, '{');
        opdock_json_string(json, "name", device->info.name);
        opdock_json_string(json, "model", device->info.model);
        opdock_json_string(json, "plugin", device->driver->plugin->name);
        opdock_json_close(json, '}');
    }
    opdock_json_close(json, ']');
}

/* Any one route will do: all of an op's routes have the same selectable implementations, though
 * their order differs. */
static void write_impls(opdock_text *json, const opdock_device *device, const opdock_op *op) {
    size_t shown = (size_t)OPDOCK_F32 * op->def.class_count;
    const struct route *route = routes_of(device, op) ? routes_of(device, op)->routes[shown] : NULL;
    opdock_json_open(json, device->info.name, '[');
    for (uint32_t i = 0; route && i < route->selectable; i++)
        if (route->candidates[i].impl != &op->reference)
            opdock_json_string(json, NULL, route->candidates[i].impl->name);
    opdock_json_close(json, ']');
}

static void write_ops(opdock_text *json, const opdock_context *context) {
    static const char *const roles[] = {"input", "output", "option"};
    opdock_json_open(json, "ops", '[');
    EACH (const opdock_op, op, context->registry.ops) {
        opdock_json_open(json, NULL, '{');
        opdock_json_string(json, "name", op->info.name);
        opdock_json_string(json, "help", op->info.help);
        opdock_json_open(json, "params", '[');
        for (uint32_t i = 0; i < op->info.param_count; i++) {
            opdock_json_open(json, NULL, '{');
            opdock_json_string(json, "name", op->params[i].name);
            opdock_json_string(json, "role", roles[op->params[i].role]);
            opdock_json_string(json, "help", op->params[i].help);
            opdock_json_close(json, '}');
        }
        opdock_json_close(json, ']');
        opdock_json_open(json, "impls", '{');
        EACH (const opdock_device, device, context->devices)
            write_impls(json, device, op);
        opdock_json_close(json, '}');
        opdock_json_close(json, '}');
    }
    opdock_json_close(json, ']');
}

static void write_strings(opdock_text *json, const char *key, const char *const *strings) {
    opdock_json_open(json, key, '[');
    for (; *strings; strings++)
        opdock_json_string(json, NULL, *strings);
    opdock_json_close(json, ']');
}

static void write_tries(opdock_text *json, const opdock_flag *flag) {
    static const char *const bools[] = {"false", "true", NULL};
    if (flag->readers)
        write_strings(json, "readers", flag->readers);
    if (flag->tries || flag->type != OPDOCK_FLAG_INT) {
        write_strings(json, "tries",
                      flag->tries                      ? flag->tries
                      : flag->type == OPDOCK_FLAG_BOOL ? bools
                                                       : flag->choices);
        return;
    }
    opdock_json_open(json, "tries", '[');
    int64_t last = 0;
    for (int quarters = 1; quarters <= 16; quarters *= 2) {
        int64_t value = 0;
        if (__builtin_mul_overflow(flag->preset, quarters, &value))
            break;
        value /= 4;
        if (value == last || value < flag->min || value > flag->max)
            continue;
        char digits[24];
        snprintf(digits, sizeof digits, "%" PRId64, last = value);
        opdock_json_string(json, NULL, digits);
    }
    opdock_json_close(json, ']');
}

static void write_flag(opdock_text *json, const char *name, const opdock_flag *flag) {
    static const char *const types[] = {"int", "bool", "enum"};
    opdock_json_open(json, NULL, '{');
    opdock_json_string(json, "name", name);
    opdock_json_string(json, "type", types[flag->type]);
    report_flag_value(json, "default", flag, flag->preset);
    if (flag->type == OPDOCK_FLAG_INT) {
        opdock_json_int(json, "min", flag->min);
        opdock_json_int(json, "max", flag->max);
    } else if (flag->type == OPDOCK_FLAG_ENUM) {
        write_strings(json, "choices", flag->choices);
    }
    write_tries(json, flag);
    opdock_json_string(json, "help", flag->help);
    opdock_json_close(json, '}');
}

static void write_profiles(opdock_text *json, const opdock_context *context) {
    opdock_json_open(json, "profiles", '[');
    EACH (const struct profile, profile, context->config.profiles) {
        opdock_json_open(json, NULL, '{');
        opdock_json_string(json, "path", profile->path);
        opdock_json_string(json, "kind", profile->kind->text);
        opdock_json_string(json, "model", profile->model->text);
        opdock_json_int(json, "routes", (int64_t)profile->count);
        opdock_json_string(json, "state", profile->applied ? "applied" : "set aside");
        opdock_json_close(json, '}');
    }
    opdock_json_close(json, ']');
}

static opdock_status describe(opdock_context *context, char **out) {
    TRY(load_all(context));
    opdock_text json = {0};
    opdock_json_open(&json, NULL, '{');
    write_plugins(&json, context);
    write_devices(&json, context);
    write_ops(&json, context);
    opdock_json_open(&json, "flags", '[');
    EACH (const struct plugin, plugin, context->registry.plugins)
        for (uint32_t i = 0; plugin->has_tables && i < plugin->flag_count; i++)
            write_flag(&json, plugin->flag_names[i], &plugin->flags[i]);
    opdock_json_close(&json, ']');
    write_profiles(&json, context);
    unmatched_list(&json, context);
    report_warnings(&json, context);
    return report_finish(&json, out);
}

opdock_status opdock_list(opdock_context *context, char **json) {
    NEED(context);
    NEED(json);
    TRY(context_lock(context));
    opdock_status status = describe(context, json);
    pthread_mutex_unlock(&context->lock);
    return status;
}

opdock_status opdock_devices(opdock_context *context, opdock_device **devices, uint32_t capacity,
                             uint32_t *count) {
    NEED(context);
    NEED(count);
    if (capacity)
        NEED(devices);
    TRY(context_lock(context));
    const opdock_status status = load_all(context);
    if (status == OPDOCK_OK) {
        *count = 0;
        EACH (opdock_device, device, context->devices)
            if (++*count <= capacity)
                devices[*count - 1] = device;
    }
    pthread_mutex_unlock(&context->lock);
    return status;
}
