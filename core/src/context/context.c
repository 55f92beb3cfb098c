/* Opens, locks and closes contexts. */
#include "context/context.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

opdock_status context_create(opdock_context **context) {
    static _Atomic uint64_t created;
    opdock_context *made = *context = calloc(1, sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    pthread_mutex_init(&made->lock, NULL);
    made->locker = getpid();
    made->log.arena = made->config.arena = made->registry.arena = &made->arena;
    made->config.log = made->registry.log = &made->log;
    made->log.warnings_end = &made->log.warnings;
    made->config.environment = true;
    made->registry.config = &made->config;
    made->registry.plugins_end = &made->registry.plugins;
    made->registry.serial = (uint64_t)getpid() << 32 | ++created;
    made->registry.composite = (struct plugin){.state = PLUGIN_LOADED,
                                               .reserved = true,
                                               .has_tables = true,
                                               .name = "composite",
                                               .version = OPDOCK_VERSION};
    plugin_claim_name(&made->registry, &made->registry.composite);
    const opdock_plugin *builtin = opdock_builtin_entry();
    made->registry.builtin = (struct plugin){
        .state = PLUGIN_LOADED, .reserved = true, .name = builtin->name, .version = OPDOCK_VERSION};
    return tables_import(&made->registry, &made->registry.builtin, builtin);
}

/* A thread of this process that holds the lock sets `locker` well within the one-second timeout. */
opdock_status context_lock(opdock_context *context) {
    for (int busy = pthread_mutex_trylock(&context->lock); busy;) {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec++;
        busy = pthread_mutex_timedlock(&context->lock, &deadline);
        if (busy && context->locker != getpid())
            return FAIL(OPDOCK_ERROR_UNSUPPORTED,
                        "another thread was changing this context at the fork; open a new one");
    }
    context->locker = getpid();
    return OPDOCK_OK;
}

/* An absent tracer is only a warning, as settings for absent plugins are never errors. */
static opdock_status find_tracer(opdock_context *context, const struct node *name) {
    const struct selector selector = selector_parse(name->text);
    struct plugin *plugin = context->registry.plugins;
    while (plugin && !(plugin->owns_name && selects_name(&selector, plugin)))
        plugin = plugin->next;
    if (plugin && selects_plugin(&selector, plugin))
        TRY(plugin_load(&context->registry, plugin));
    if (plugin && !selects_plugin(&selector, plugin)) {
        set_message("%s: calls are not traced, as the version in %s is %s, not %s", name->where,
                    plugin->path, plugin->version, selector.version);
        return warn(&context->log);
    }
    if (!plugin || plugin->state != PLUGIN_LOADED) {
        set_message("%s: calls are not traced, as \"%s\" is not loaded", name->where, name->text);
        return warn(&context->log);
    }
    if (!plugin->def.range_begin)
        return FAIL_AT(name, "plugin \"%s\" cannot trace calls", plugin->name);
    context->registry.tracer = plugin;
    return OPDOCK_OK;
}

/* It is easy to list a vendor's plugin in `allow`, and forget the one that drives its device. */
static opdock_status warn_if_no_driver_is_allowed(opdock_context *context) {
    if (!context->config.allow.items)
        return OPDOCK_OK;
    EACH (const struct plugin, plugin, context->registry.plugins)
        if (plugin->owns_name && plugin->devices.count)
            return OPDOCK_OK;
    set_message("%s: allow leaves no plugin that drives a device; add one, such as cpu",
                context->config.allow_where);
    return warn(&context->log);
}

opdock_status context_read_config(opdock_context *context, const char *path) {
    if (path && *path)
        TRY(config_read_file(&context->config, path));
    if (context->config.record)
        TRY(recorder_open(&context->config, &context->recorder));
    return config_read_environment(&context->config);
}

static opdock_status start(opdock_context *context, const char *config_path) {
    context->config.probe_seconds = DEFAULT_PROBE_SECONDS;
    TRY(log_read_level(&context->log));
    TRY(context_read_config(context, config_path ? config_path : secure_getenv("OPDOCK_CONFIG")));
    TRY(plugins_discover(&context->registry));
    TRY(config_check(&context->registry));
    TRY(unmatched_warn(context));
    TRY(warn_if_no_driver_is_allowed(context));
    for (size_t i = 0; i < context->config.require.count; i++)
        TRY(plugin_require(&context->registry, context->config.require.items[i]));
    return context->config.trace ? find_tracer(context, context->config.trace) : OPDOCK_OK;
}

opdock_status opdock_open(const char *config_path, opdock_context **context) {
    NEED(context);
    opdock_context *opened = NULL;
    opdock_status status = context_create(&opened);
    if (status == OPDOCK_OK)
        status = start(opened, config_path);
    if (status == OPDOCK_OK)
        *context = opened;
    else
        opdock_close(opened);
    return status;
}

void opdock_close(opdock_context *context) {
    if (!context)
        return;
    EACH (opdock_device, device, context->devices)
        device_close(device);
    recorder_close(context->recorder);
    pthread_mutex_destroy(&context->lock);
    arena_free(&context->arena);
    free(context);
}
