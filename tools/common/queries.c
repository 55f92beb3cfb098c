/* Messages, lists of words, and the questions that several subcommands put to the library. */
#include "common/common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void progress(const char *format, ...) {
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

enum exit_status complain(enum exit_status status, const char *format, ...) {
    progress(NULL);
    fflush(stdout);
    va_list args;
    va_start(args, format);
    fputs("opdock: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    return status;
}

enum exit_status report(opdock_status status) {
    if (status == OPDOCK_OK)
        return EXIT_DONE;
    return complain(status == OPDOCK_ERROR_CONFIG ? EXIT_USAGE : EXIT_FAILED, "%s",
                    opdock_last_error());
}

enum exit_status report_usage(opdock_status status) {
    return report(status == OPDOCK_OK || status == OPDOCK_ERROR_MEMORY ? status
                                                                       : OPDOCK_ERROR_CONFIG);
}

void *must(void *memory) {
    if (!memory)
        exit((int)complain(EXIT_FAILED, "out of memory"));
    return memory;
}

char *formatted(const char *format, ...) {
    char *text = NULL;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&text, format, args);
    va_end(args);
    return must(length < 0 ? NULL : text);
}

void print_json_object(opdock_text *json) {
    opdock_json_close(json, '}');
    char *text = must(opdock_text_take(json));
    progress(NULL);
    puts(text);
    free(text);
}

void words_take(struct words *words, char *text) {
    if (!(words->count & (words->count - 1)))
        words->items = must(realloc(words->items, (2 * words->count + 1) * sizeof(char *)));
    words->items[words->count++] = must(text);
}

void words_add(struct words *words, const char *text) {
    words_take(words, strdup(text));
}

bool words_contain(const struct words *words, const char *text) {
    for (size_t i = 0; i < words->count; i++)
        if (strcmp(words->items[i], text) == 0)
            return true;
    return false;
}

char *words_join(const struct words *words) {
    opdock_text text = {0};
    for (size_t i = 0; i < words->count; i++)
        opdock_text_add(&text, "%s%s", i ? " " : "", words->items[i]);
    return must(opdock_text_take(&text));
}

void words_free(struct words *words) {
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (struct words){0};
}

enum exit_status session_explain(opdock_device *device, const opdock_case *parsed,
                                 const opdock_scope *scope, struct json *root) {
    const opdock_options options = {.size = sizeof options, .scope = scope};
    char *text = NULL;
    if (report(opdock_explain(device, parsed->op, parsed->args, parsed->count, &options, &text)))
        return EXIT_FAILED;
    *root = json_parse(text);
    opdock_text_free(text);
    static size_t shown; /* the library only adds to them */
    for (const struct json all = json_get(*root, "warnings"); shown < json_count(all); shown++)
        complain(EXIT_DONE, "warning: %s", json_text(json_at(all, shown)));
    return EXIT_DONE;
}

enum exit_status session_candidates(const struct session *session, opdock_device *device,
                                    const opdock_case *parsed, struct words *names, int *routed) {
    struct json root;
    if (session_explain(device, parsed, session->scope, &root) != EXIT_DONE)
        return EXIT_FAILED;
    struct json candidates = json_get(root, "candidates");
    *routed = -1;
    for (size_t i = 0; i < json_count(candidates); i++) {
        const char *verdict = json_field(json_at(candidates, i), "verdict");
        bool chosen = strcmp(verdict, "chosen") == 0;
        if (chosen)
            *routed = (int)names->count;
        if (chosen || strcmp(verdict, "accepts") == 0 || strcmp(verdict, "declined") == 0 ||
            (!session->impl && strcmp(verdict, "excluded") == 0))
            words_add(names, json_field(json_at(candidates, i), "name"));
    }
    json_free(root);
    return EXIT_DONE;
}

enum exit_status session_list(struct session *session) {
    char *text = NULL;
    const enum exit_status status =
        session->listing.node ? EXIT_DONE : report(opdock_list(session->context, &text));
    if (text)
        session->listing = json_parse(text);
    opdock_text_free(text);
    return status;
}

enum exit_status session_names(struct session *session, const char *key, struct words *names) {
    const enum exit_status status = session_list(session);
    const struct json all = json_get(session->listing, key);
    for (size_t i = 0; i < json_count(all); i++)
        words_add(names, json_field(json_at(all, i), "name"));
    return status;
}

void session_tries(const struct session *session, const char *op, const char *impl,
                   struct words *tries) {
    const struct json flags = json_get(session->listing, "flags");
    const size_t stem = strcspn(impl, "/");
    for (size_t i = 0; i < json_count(flags); i++) {
        const struct json readers = json_get(json_at(flags, i), "readers");
        const struct json values = json_get(json_at(flags, i), "tries");
        const char *name = json_field(json_at(flags, i), "name");
        if (strncmp(name, impl, stem) != 0 || name[stem] != '.' ||
            (readers.node && !json_holds(readers, op) && !json_holds(readers, impl + stem + 1)))
            continue;
        for (size_t v = 0; v < json_count(values); v++)
            words_take(tries, formatted("%s=%s", name, json_text(json_at(values, v))));
    }
}
