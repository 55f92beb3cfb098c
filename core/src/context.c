/* Opens and closes contexts, and keeps their log. */
#include "engine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

static const char *const level_names[] = {"none", "error", "warning", "info", "debug", NULL};

void log_line(const opdock_context *context, enum log_level level, const char *format, ...) {
    if (level > context->log_level)
        return;
    char line[MESSAGE_CAPACITY];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    fprintf(stderr, "opdock: %s: %s\n", level_names[level], line);
}

opdock_status warn(opdock_context *context) {
    log_line(context, LOG_WARNING, "%s", opdock_last_error());
    struct warning *warning = arena_array(&context->arena, 1, sizeof *warning);
    if (warning)
        warning->text = arena_format(&context->arena, "%s", opdock_last_error());
    if (!warning || !warning->text)
        return OPDOCK_ERROR_MEMORY;
    *context->warnings_end = warning;
    context->warnings_end = &warning->next;
    return OPDOCK_OK;
}

static opdock_status read_log_level(opdock_context *context) {
    const char *name = secure_getenv("OPDOCK_LOG");
    if (!name || !*name)
        return OPDOCK_OK;
    for (int level = 0; level_names[level]; level++) {
        if (strcasecmp(name, level_names[level]) == 0) {
            context->log_level = (enum log_level)level;
            return OPDOCK_OK;
        }
    }
    return FAIL(OPDOCK_ERROR_CONFIG, "OPDOCK_LOG: unknown level \"%s\"%s", name,
                hint_among(name, level_names).text);
}

opdock_status context_create(opdock_context **context) {
    opdock_context *made = *context = calloc(1, sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    pthread_mutex_init(&made->lock, NULL);
    made->locker = getpid();
    made->warnings_end = &made->warnings;
    made->plugins_end = &made->plugins;
    made->config.environment = true;
    const opdock_plugin *builtin = opdock_builtin_entry();
    made->builtin = (struct plugin){.state = PLUGIN_LOADED, .name = builtin->name};
    return tables_adopt(made, &made->builtin, builtin);
}

/* A thread of this process that has the lock says so well within the second. */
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

/* A tracer that is absent is inactive, as any setting for an absent plugin is. */
static opdock_status find_tracer(opdock_context *context, const struct node *name) {
    struct plugin *plugin = plugin_find(context, name->text);
    if (plugin)
        TRY(plugin_load(context, plugin));
    if (!plugin || plugin->state != PLUGIN_LOADED) {
        set_message("%s: calls are not traced, as \"%s\" is not loaded", name->where, name->text);
        return warn(context);
    }
    if (!plugin->def.range_begin)
        return FAIL_AT(name, "plugin \"%s\" cannot trace calls", plugin->name);
    context->tracer = plugin;
    return OPDOCK_OK;
}

static opdock_status start(opdock_context *context, const char *config_path) {
    TRY(read_log_level(context));
    TRY(config_read(context, config_path ? config_path : secure_getenv("OPDOCK_CONFIG")));
    TRY(plugins_discover(context));
    TRY(config_check(context));
    TRY(unmatched_warn(context));
    for (size_t i = 0; i < context->config.require.count; i++)
        TRY(plugin_require(context, context->config.require.items[i]));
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
