/* Loads plugins on demand. A plugin is pending until its driver, op or name is needed, and is then
 * either loaded or set aside with a reason. */
#include "plugin/plugin.h"

#include <string.h>

opdock_status plugin_set_aside(struct registry *registry, struct plugin *plugin,
                               opdock_status status) {
    bool skipped = status == OPDOCK_ERROR_UNSUPPORTED;
    const char *reason = arena_format(registry->arena, "%s", opdock_last_error());
    plugin->state = skipped ? PLUGIN_SKIPPED : PLUGIN_FAILED;
    plugin->reason = reason ? reason : "out of memory";
    log_line(registry->log, skipped ? LOG_INFO : LOG_ERROR, "plugin %s: %s", plugin->name,
             plugin->reason);
    return reason && status != OPDOCK_ERROR_MEMORY ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

/* Starts again if the library is replaced meanwhile, as by a package manager. */
static opdock_status check_and_open(struct registry *registry, struct plugin *plugin,
                                    void **handle) {
    enum { ATTEMPTS = 3 };
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        plugin->library_stamp = 0;
        TRY(plugin_refresh(registry, plugin));
        opdock_status status = library_check(registry->config, plugin);
        if (status == OPDOCK_OK)
            status = probe(registry, plugin, NULL, NULL, NULL);
        if (status == OPDOCK_OK)
            status = library_open(plugin, handle);
        if (!plugin->library_stamp || file_stamp_at(plugin->library) == plugin->library_stamp)
            return status;
    }
    return FAIL(OPDOCK_ERROR_PLUGIN, "%s: it changed while it loaded", plugin->library);
}

opdock_status plugin_load(struct registry *registry, struct plugin *plugin) {
    if (plugin->state != PLUGIN_PENDING)
        return plugin->has_tables ? config_check(registry) : OPDOCK_OK;
    const opdock_plugin *def = NULL;
    void *handle = NULL;
    opdock_status status = plugin->checked_by_host ? library_open(plugin, &handle)
                                                   : check_and_open(registry, plugin, &handle);
    if (status == OPDOCK_OK)
        status = library_enter(plugin, handle, &def);
    if (status == OPDOCK_OK)
        status = tables_import(registry, plugin, def);
    if (status != OPDOCK_OK)
        return plugin_set_aside(registry, plugin, status);
    plugin->state = PLUGIN_LOADED;
    log_line(registry->log, LOG_INFO, "plugin %s: loaded %s", plugin->name, plugin->library);
    return config_check(registry);
}

/* A plugin that serves only this kind, and finds no device of it, is skipped. */
static opdock_status count_devices(struct registry *registry, struct driver *driver) {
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
        wrap_message("found no %s device", kind);
    if (plugin->devices.count == 1 &&
        plugin->provides.count == (size_t)nodes_contain(plugin->provides, kind))
        TRY(plugin_set_aside(registry, plugin, OPDOCK_ERROR_UNSUPPORTED));
    return OPDOCK_ERROR_NOT_FOUND;
}

static opdock_status driver_of(struct registry *registry, struct plugin *plugin, const char *kind,
                               struct driver **found) {
    TRY(plugin_load(registry, plugin));
    if (plugin->state != PLUGIN_LOADED)
        return FAIL(OPDOCK_ERROR_NOT_FOUND, "%s", plugin->reason);
    struct driver *driver = plugin->drivers;
    while (strcmp(driver->def.kind, kind) != 0)
        driver = driver->next;
    TRY(count_devices(registry, driver));
    *found = driver;
    return OPDOCK_OK;
}

opdock_status driver_find(struct registry *registry, const char *kind, struct driver **driver) {
    bool claimed = false;
    EACH (struct plugin, plugin, registry->plugins) {
        if (!nodes_contain(plugin->devices, kind) || (claimed && !plugin->owns_name))
            continue;
        opdock_status status = driver_of(registry, plugin, kind, driver);
        if (status != OPDOCK_ERROR_NOT_FOUND)
            return status;
        set_message("no device \"%s\": plugin %s: %s", kind, plugin->name, opdock_last_error());
        claimed = true;
    }
    if (claimed)
        return OPDOCK_ERROR_NOT_FOUND;
    struct suggestion suggestion = {.wrong = kind};
    EACH (const struct plugin, plugin, registry->plugins) {
        if (plugin->reason && strcmp(plugin->name, kind) == 0) /* its manifest may be unreadable */
            return FAIL(OPDOCK_ERROR_NOT_FOUND, "no device \"%s\": %s", kind, plugin->reason);
        for (size_t i = 0; i < plugin->devices.count; i++)
            suggestion_consider(&suggestion, plugin->devices.items[i]->text);
    }
    return FAIL(OPDOCK_ERROR_NOT_FOUND, "no plugin drives a device \"%s\"%s", kind,
                suggestion.text);
}

static opdock_status require_one(struct registry *registry, struct plugin *plugin,
                                 const struct node *name) {
    TRY(plugin_load(registry, plugin));
    if (plugin->state == PLUGIN_LOADED)
        EACH (struct driver, driver, plugin->drivers)
            if (count_devices(registry, driver) == OPDOCK_ERROR_MEMORY)
                return OPDOCK_ERROR_MEMORY;
    if (plugin->state != PLUGIN_LOADED)
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: required plugin \"%s\" did not load: %s", name->where,
                    name->text, plugin->reason);
    return OPDOCK_OK;
}

/* If no manifest owns the name, one that was set aside gives the reason. */
opdock_status plugin_require(struct registry *registry, const struct node *name) {
    const struct selector selector = selector_parse(name->text);
    if (selector.has_impl || strchr(selector.plugin, '.'))
        return FAIL_AT(name, "require takes PLUGIN or PLUGIN@VERSION, not \"%s\"", name->text);
    struct suggestion suggestion = {.wrong = selector.plugin};
    struct plugin *aside = NULL;
    bool found = false;
    EACH (struct plugin, plugin, registry->plugins) {
        suggestion_consider(&suggestion, plugin->name);
        if (!selects_name(&selector, plugin))
            continue;
        if (plugin->owns_name)
            TRY(require_one(registry, plugin, name));
        else if (!aside || (selects_plugin(&selector, plugin) && !selects_plugin(&selector, aside)))
            aside = plugin;
        found |= plugin->owns_name;
    }
    if (found)
        return OPDOCK_OK;
    if (aside)
        return require_one(registry, aside, name);
    return FAIL(OPDOCK_ERROR_NOT_FOUND, "%s: required plugin \"%s\" has no manifest%s%s",
                name->where, name->text,
                registry->config->environment ? ""
                                              : " where \"environment: false\" lets opdock look",
                suggestion.text);
}

opdock_status op_resolve_original(struct registry *registry, const char *name,
                                  const opdock_op **op) {
    bool vendors = strchr(name, '.') != NULL;
    struct plugin *owner = vendors ? plugin_find(registry, name) : NULL;
    if (owner)
        TRY(plugin_load(registry, owner));
    const opdock_op *found = op_loaded(registry, name);
    if (found && (!vendors || found->plugin == owner)) {
        *op = found;
        return OPDOCK_OK;
    }
    EACH (const struct plugin, plugin, registry->plugins)
        if (vendors && plugin->reason && has_name_prefix(name, plugin->name, '.') &&
            (!owner || plugin == owner))
            return FAIL(OPDOCK_ERROR_NOT_FOUND, "no op \"%s\": plugin %s: %s", name, plugin->name,
                        plugin->reason);
    if (vendors && !owner)
        return FAIL(OPDOCK_ERROR_NOT_FOUND, "no op \"%s\": found no manifest of a plugin \"%.*s\"",
                    name, (int)strcspn(name, "."), name);
    return FAIL(OPDOCK_ERROR_NOT_FOUND, "unknown op \"%s\"%s", name,
                suggest_op(registry, name).text);
}

/* The copy with the most parameters is the latest, and of those the first on the search path is
 * taken. So the choice does not depend on what had been loaded before. */
static opdock_op *latest_copy(const struct registry *registry, const char *name) {
    opdock_op *latest = NULL;
    EACH (const struct plugin, plugin, registry->plugins) {
        opdock_op *copy = op_carried(plugin, name);
        if (copy && (!latest || copy->info.param_count > latest->info.param_count))
            latest = copy;
    }
    return latest;
}

/* All of the vendor's ops come at once, as from its own plugin: one may pack for another. */
opdock_status op_resolve(struct registry *registry, const char *name, const opdock_op **op) {
    const opdock_status status = op_resolve_original(registry, name, op);
    if (status != OPDOCK_ERROR_NOT_FOUND || !strchr(name, '.'))
        return status;
    EACH (struct plugin, plugin, registry->plugins)
        if (plugin->state == PLUGIN_PENDING && !plugin_is_shipped(registry, plugin))
            TRY(plugin_load(registry, plugin));
    EACH (const struct plugin, plugin, registry->plugins) {
        for (uint32_t i = 0; i < plugin->op_count; i++) {
            const char *carried = plugin->ops[i].def.name;
            if (strncmp(carried, name, strcspn(name, ".") + 1) == 0 &&
                !op_loaded(registry, carried))
                op_register(registry, latest_copy(registry, carried));
        }
    }
    *op = op_loaded(registry, name);
    return *op ? OPDOCK_OK : op_resolve_original(registry, name, op); /* for its message */
}
