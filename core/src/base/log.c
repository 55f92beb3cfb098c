/* Writes log lines to stderr, and keeps the warnings for reports. */
#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static const char *const level_names[] = {"none", "error", "warning", "info", "debug", NULL};

void log_line(const struct log *log, enum log_level level, const char *format, ...) {
    if (level > log->level)
        return;
    char line[MESSAGE_CAPACITY];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    fprintf(stderr, "opdock: %s: %s\n", level_names[level], line);
}

opdock_status warn(struct log *log) {
    log_line(log, LOG_WARNING, "%s", opdock_last_error());
    struct warning *warning = arena_array(log->arena, 1, sizeof *warning);
    if (warning)
        warning->text = arena_format(log->arena, "%s", opdock_last_error());
    if (!warning || !warning->text)
        return OPDOCK_ERROR_MEMORY;
    *log->warnings_end = warning;
    log->warnings_end = &warning->next;
    return OPDOCK_OK;
}

opdock_status log_read_level(struct log *log) {
    const char *name = secure_getenv("OPDOCK_LOG");
    if (!name || !*name)
        return OPDOCK_OK;
    for (int level = 0; level_names[level]; level++) {
        if (strcasecmp(name, level_names[level]) == 0) {
            log->level = (enum log_level)level;
            return OPDOCK_OK;
        }
    }
    return FAIL(OPDOCK_ERROR_CONFIG, "OPDOCK_LOG: unknown level \"%s\"%s", name,
                suggest_among(name, level_names).text);
}
