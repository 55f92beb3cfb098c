/* Opens and closes contexts, and keeps their log. */
#include "engine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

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
    APPEND(context->warnings, warning);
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

static opdock_status start(opdock_context *context, const char *config_path) {
    TRY(read_log_level(context));
    const opdock_plugin *builtin = opdock_builtin_entry();
    context->builtin = (struct plugin){.state = PLUGIN_LOADED, .name = builtin->name};
    TRY(tables_adopt(context, &context->builtin, builtin));
    TRY(config_read(context, config_path ? config_path : secure_getenv("OPDOCK_CONFIG")));
    TRY(plugins_discover(context));
    TRY(config_check(context));
    for (size_t i = 0; i < context->config.require.count; i++)
        TRY(plugin_require(context, context->config.require.items[i]));
    return OPDOCK_OK;
}

opdock_status opdock_open(const char *config_path, opdock_context **context) {
    NEED(context);
    opdock_context *opened = calloc(1, sizeof *opened);
    if (!opened)
        return OUT_OF_MEMORY();
    pthread_mutex_init(&opened->lock, NULL);
    opdock_status status = start(opened, config_path);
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
    pthread_mutex_destroy(&context->lock);
    arena_free(&context->arena);
    free(context);
}
