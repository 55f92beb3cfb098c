/* A plugin's life: pending until something needs it, then loaded or set aside with its reason. */
#include "engine.h"

#include <opdock/sdk/hash.h>

#include <string.h>

static size_t bucket_of(const char *name) {
    return opdock_hash(0, name, strcspn(name, "./")) % NAME_BUCKETS;
}

void plugin_hold_name(opdock_context *context, struct plugin *plugin) {
    struct plugin **bucket = &context->named[bucket_of(plugin->name)];
    plugin->holds_name = true;
    plugin->next_in_bucket = *bucket;
    *bucket = plugin;
}

struct plugin *plugin_find(const opdock_context *context, const char *name) {
    struct plugin *plugin = context->named[bucket_of(name)];
    while (plugin && !belongs_to(name, plugin->name))
        plugin = plugin->next_in_bucket;
    return plugin;
}

const char *impl_name(const struct plugin *plugin, const char *name) {
    EACH (const struct impl, impl, plugin->impls)
        if (strcmp(impl->name, name) == 0)
            return impl->name;
    return NULL;
}

opdock_status plugin_set_aside(opdock_context *context, struct plugin *plugin,
                               opdock_status status) {
    bool skipped = status == OPDOCK_ERROR_UNSUPPORTED;
    const char *reason = arena_format(&context->arena, "%s", opdock_last_error());
    plugin->state = skipped ? PLUGIN_SKIPPED : PLUGIN_FAILED;
    plugin->reason = reason ? reason : "out of memory";
    log_line(context, skipped ? LOG_INFO : LOG_ERROR, "plugin %s: %s", plugin->name,
             plugin->reason);
    return reason && status != OPDOCK_ERROR_MEMORY ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

opdock_status plugin_load(opdock_context *context, struct plugin *plugin) {
    if (plugin->state != PLUGIN_PENDING)
        return plugin->has_tables ? config_check(context) : OPDOCK_OK;
    const opdock_plugin *def = NULL;
    opdock_status status = plugin_refresh(context, plugin);
    if (status == OPDOCK_OK)
        status = probe(context, plugin, NULL, NULL);
    if (status == OPDOCK_OK)
        status = library_open(plugin, &def);
    if (status == OPDOCK_OK)
        status = tables_adopt(context, plugin, def);
    if (status != OPDOCK_OK)
        return plugin_set_aside(context, plugin, status);
    plugin->state = PLUGIN_LOADED;
    log_line(context, LOG_INFO, "plugin %s: loaded %s", plugin->name, plugin->library);
    return config_check(context);
}

/* A plugin that finds none of the only kind that it serves is skipped. */
static opdock_status count_devices(opdock_context *context, struct driver *driver) {
    struct plugin *plugin = driver->plugin;
    const char *kind = driver->def.kind;
    int32_t count = driver->count;
    opdock_status status = count ? OPDOCK_OK : driver->def.count(&host_services, &count);
    if (status == OPDOCK_OK && count > 0) {
        driver->count = count;
        return OPDOCK_OK;
    }
    if (status == OPDOCK_OK)
        set_message("found no %s device", kind);
    else
        set_culprit("found no %s device", kind);
    if (plugin->devices.count == 1 &&
        plugin->provides.count == (size_t)nodes_contain(plugin->provides, kind))
        TRY(plugin_set_aside(context, plugin, OPDOCK_ERROR_UNSUPPORTED));
    return OPDOCK_ERROR_NOT_FOUND;
}

static opdock_status driver_of(opdock_context *context, struct plugin *plugin, const char *kind,
                               struct driver **found) {
    TRY(plugin_load(context, plugin));
    if (plugin->state != PLUGIN_LOADED)
        return FAIL(OPDOCK_ERROR_NOT_FOUND, "%s", plugin->reason);
    struct driver *driver = plugin->drivers;
    while (strcmp(driver->def.kind, kind) != 0)
        driver = driver->next;
    TRY(count_devices(context, driver));
    *found = driver;
    return OPDOCK_OK;
}

opdock_status driver_find(opdock_context *context, const char *kind, struct driver **driver) {
    bool claimed = false;
    EACH (struct plugin, plugin, context->plugins) {
        if (!nodes_contain(plugin->devices, kind) || (claimed && !plugin->holds_name))
            continue;
        opdock_status status = driver_of(context, plugin, kind, driver);
        if (status != OPDOCK_ERROR_NOT_FOUND)
            return status;
        set_message("no device \"%s\": plugin %s: %s", kind, plugin->name, opdock_last_error());
        claimed = true;
    }
    if (claimed)
        return OPDOCK_ERROR_NOT_FOUND;
    struct hint hint = {.wrong = kind};
    EACH (const struct plugin, plugin, context->plugins) {
        if (plugin->reason && strcmp(plugin->name, kind) == 0) /* its manifest may be unreadable */
            return FAIL(OPDOCK_ERROR_NOT_FOUND, "no device \"%s\": %s", kind, plugin->reason);
        for (size_t i = 0; i < plugin->devices.count; i++)
            hint_offer(&hint, plugin->devices.items[i]->text);
    }
    return FAIL(OPDOCK_ERROR_NOT_FOUND, "no plugin drives a device \"%s\"%s", kind, hint.text);
}

opdock_status plugin_require(opdock_context *context, const struct node *name) {
    struct plugin *plugin = plugin_find(context, name->text);
    if (plugin && strcmp(plugin->name, name->text) != 0)
        return FAIL_AT(name, "require takes a plugin's name, not \"%s\"", name->text);
    struct hint hint = {.wrong = name->text};
    EACH (struct plugin, other, context->plugins) {
        hint_offer(&hint, other->name);
        if (!plugin && strcmp(other->name, name->text) == 0)
            plugin = other;
    }
    if (!plugin)
        return FAIL(OPDOCK_ERROR_NOT_FOUND, "%s: required plugin \"%s\" has no manifest%s",
                    name->where, name->text, hint.text);
    TRY(plugin_load(context, plugin));
    if (plugin->state == PLUGIN_LOADED)
        EACH (struct driver, driver, plugin->drivers)
            if (count_devices(context, driver) == OPDOCK_ERROR_MEMORY)
                return OPDOCK_ERROR_MEMORY;
    if (plugin->state != PLUGIN_LOADED)
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: required plugin \"%s\" did not load: %s", name->where,
                    name->text, plugin->reason);
    return OPDOCK_OK;
}
