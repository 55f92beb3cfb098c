/* Messages, lists of words, and the questions that several subcommands put to the library. */
#include "command.h"
#include "json.h"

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

void print_json_object(opdock_text *json) {
    opdock_json_close(json, '}');
    char *text = must(opdock_text_take(json));
    progress(NULL);
    puts(text);
    free(text);
}

void words_add(struct words *words, const char *text) {
    if (!(words->count & (words->count - 1)))
        words->items = must(realloc(words->items, (2 * words->count + 1) * sizeof(char *)));
    words->items[words->count++] = must(strdup(text));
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

enum exit_status session_candidates(const struct session *session, opdock_device *device,
                                    const opdock_case *parsed, struct words *names, int *routed) {
    opdock_options options = {.size = sizeof options, .scope = session->scope};
    char *text = NULL;
    if (report(opdock_explain(device, parsed->op, parsed->args, parsed->count, &options, &text)))
        return EXIT_FAILED;
    struct json root = json_parse(text);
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
    opdock_text_free(text);
    return EXIT_DONE;
}

enum exit_status session_names(const struct session *session, const char *key,
                               struct words *names) {
    char *text = NULL;
    enum exit_status status = report(opdock_list(session->context, &text));
    if (status != EXIT_DONE)
        return status;
    struct json root = json_parse(text);
    struct json all = json_get(root, key);
    for (size_t i = 0; i < json_count(all); i++)
        words_add(names, json_field(json_at(all, i), "name"));
    json_free(root);
    opdock_text_free(text);
    return EXIT_DONE;
}

static enum exit_status add_classes(const struct session *session, const opdock_op_info *op,
                                    struct words *cases) {
    opdock_type type = OPDOCK_BOOL;
    while (type < OPDOCK_TYPE_COUNT && strcmp(opdock_type_name(type), session->classes) != 0)
        type++;
    if (type == OPDOCK_TYPE_COUNT)
        return complain(EXIT_USAGE, "--classes needs a dtype such as f32, not \"%s\"",
                        session->classes);
    for (uint32_t i = 0; i < op->class_count; i++) {
        char arguments[256] = "";
        opdock_text text = {0};
        opdock_case *parsed = NULL;
        op->typical(i, session->classes, arguments, sizeof arguments - 1);
        opdock_text_add(&text, "%s %s", op->name, arguments);
        char *spelled = must(opdock_text_take(&text));
        if (opdock_case_parse(session->context, spelled, &parsed) == OPDOCK_OK)
            words_add(cases, spelled);
        opdock_case_free(parsed);
        free(spelled);
    }
    return EXIT_DONE;
}

/* As in 'copy f32[8]': an op and a tensor in one word. */
static bool are_whole_cases(const struct words *words) {
    bool whole = words->count > 0;
    for (size_t i = 0; i < words->count; i++) {
        const char *space = strpbrk(words->items[i], " [");
        whole &= space && *space == ' ' && strchr(space, '[');
    }
    return whole;
}

enum exit_status session_cases(const struct session *session, const opdock_device *device,
                               opdock_purpose purpose, struct words *cases) {
    struct words every_op = {0};
    const struct words *ops = session->operands.count ? &session->operands : &every_op;
    char *spelled = words_join(&session->operands);
    enum exit_status status = EXIT_DONE;
    if (are_whole_cases(ops)) {
        for (size_t i = 0; i < ops->count; i++)
            words_add(cases, ops->items[i]);
        ops = &every_op;
    } else if (strchr(spelled, '[')) {
        words_add(cases, spelled);
        ops = &every_op;
    } else if (!session->operands.count) {
        status = session_names(session, "ops", &every_op);
    }
    for (size_t i = 0; i < ops->count && status == EXIT_DONE; i++) {
        const opdock_op *op = NULL;
        status = report_usage(opdock_op_find(session->context, ops->items[i], &op));
        if (status == EXIT_DONE && session->classes)
            status = add_classes(session, opdock_op_describe(op), cases);
        else if (status == EXIT_DONE)
            status = caselist_expand(opdock_op_describe(op),
                                     purpose == OPDOCK_FOR_CHECK ? "check" : "bench",
                                     opdock_device_describe(device)->kind, cases);
    }
    free(spelled);
    words_free(&every_op);
    return status;
}
