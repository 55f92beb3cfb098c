/* Asks the library about routes, ops, devices and flags, and reads its JSON answers. */
#include "common/common.h"

#include <string.h>

enum exit_status session_explain(opdock_device *device, const opdock_case *parsed,
                                 const opdock_scope *scope, struct json *root) {
    const opdock_options options = {.size = sizeof options, .scope = scope};
    char *text = NULL;
    if (report_status(
            opdock_explain(device, parsed->op, parsed->args, parsed->count, &options, &text)))
        return EXIT_FAILED;
    *root = json_parse(text);
    opdock_text_free(text);
    static size_t shown; /* the library only appends warnings */
    for (const struct json all = json_get(*root, "warnings"); shown < json_count(all); shown++)
        print_error(EXIT_DONE, "warning: %s", json_text(json_at(all, shown)));
    return EXIT_DONE;
}

enum exit_status session_candidates(const struct session *session, opdock_device *device,
                                    const opdock_case *parsed, struct string_list *names,
                                    int *routed) {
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
            string_list_add(names, json_field(json_at(candidates, i), "name"));
    }
    json_free(root);
    return EXIT_DONE;
}

enum exit_status session_load_listing(struct session *session) {
    char *text = NULL;
    const enum exit_status status =
        session->listing.node ? EXIT_DONE : report_status(opdock_list(session->context, &text));
    if (text)
        session->listing = json_parse(text);
    opdock_text_free(text);
    return status;
}

enum exit_status session_names(struct session *session, const char *key,
                               struct string_list *names) {
    const enum exit_status status = session_load_listing(session);
    const struct json all = json_get(session->listing, key);
    for (size_t i = 0; i < json_count(all); i++)
        string_list_add(names, json_field(json_at(all, i), "name"));
    return status;
}

void session_flag_settings(const struct session *session, const char *op, const char *impl,
                           struct string_list *settings) {
    const struct json flags = json_get(session->listing, "flags");
    const size_t plugin_length = strcspn(impl, "/");
    for (size_t i = 0; i < json_count(flags); i++) {
        const struct json readers = json_get(json_at(flags, i), "readers");
        const struct json values = json_get(json_at(flags, i), "tries");
        const char *name = json_field(json_at(flags, i), "name");
        if (strncmp(name, impl, plugin_length) != 0 || name[plugin_length] != '.' ||
            (readers.node && !json_contains(readers, op) &&
             !json_contains(readers, impl + plugin_length + 1)))
            continue;
        for (size_t v = 0; v < json_count(values); v++)
            string_list_take(settings, format_string("%s=%s", name, json_text(json_at(values, v))));
    }
}
