/* Keeps each thread's last error message. */
#include "base/base.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[MESSAGE_CAPACITY];
static _Thread_local bool from_plugin;

/* Formats into a copy first, since the arguments may point into the current message. */
__attribute__((format(printf, 1, 0))) static void store(const char *format, va_list args) {
    char text[MESSAGE_CAPACITY];
    vsnprintf(text, sizeof text, format, args);
    memcpy(message, text, strlen(text) + 1);
}

void set_message(const char *format, ...) {
    va_list args;
    va_start(args, format);
    store(format, args);
    va_end(args);
    from_plugin = false;
}

void wrap_message(const char *format, ...) {
    char subject[256];
    va_list args;
    va_start(args, format);
    vsnprintf(subject, sizeof subject, format, args);
    va_end(args);
    set_message("%s: %s", subject, from_plugin ? message : "failed and gave no reason");
}

opdock_status fail_errno(opdock_status status, const char *path) {
    const int cause = errno;
    set_message("%s: %s", path, strerror(cause));
    return cause == ENOMEM ? OPDOCK_ERROR_MEMORY : status;
}

opdock_status plugin_fail(opdock_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    store(format, args);
    va_end(args);
    from_plugin = true;
    return status;
}

const char *opdock_last_error(void) {
    return message;
}
