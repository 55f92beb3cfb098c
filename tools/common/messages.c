/* Prints errors, the progress line and JSON results, so that none garbles another. */
#include "common/common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void show_progress(const char *format, ...) {
    static bool shown;
    if (format ? !isatty(STDERR_FILENO) : !shown)
        return;
    char line[80] = "";
    if (format) {
        va_list args;
        va_start(args, format);
        vsnprintf(line, sizeof line, format, args);
        va_end(args);
    }
    fflush(stdout);
    fprintf(stderr, "\r\033[K%s", line);
    shown = format != NULL;
}

enum exit_status print_error(enum exit_status status, const char *format, ...) {
    show_progress(NULL);
    fflush(stdout);
    va_list args;
    va_start(args, format);
    fputs("opdock: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    return status;
}

enum exit_status report_status(opdock_status status) {
    if (status == OPDOCK_OK)
        return EXIT_DONE;
    return print_error(status == OPDOCK_ERROR_CONFIG ? EXIT_USAGE : EXIT_FAILED, "%s",
                       opdock_last_error());
}

enum exit_status report_usage(opdock_status status) {
    return report_status(
        status == OPDOCK_OK || status == OPDOCK_ERROR_MEMORY ? status : OPDOCK_ERROR_CONFIG);
}

void *must(void *memory) {
    if (!memory)
        exit((int)print_error(EXIT_FAILED, "out of memory"));
    return memory;
}

void print_json_object(opdock_text *json) {
    opdock_json_close(json, '}');
    char *text = must(opdock_text_take(json));
    show_progress(NULL);
    puts(text);
    free(text);
}
