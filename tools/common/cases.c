/* Chooses the cases that check, bench and tune work on. */
#include "common/packer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads the list of --classes into a set of types. */
static enum exit_status read_dtypes(const char *list, uint64_t *dtypes) {
    for (const char *at = list; *(at += strspn(at, ", ")); at += strcspn(at, ", ")) {
        const size_t length = strcspn(at, ", ");
        uint64_t named = length == strlen("all") && !strncmp(at, "all", length) ? UINT64_MAX : 0;
        for (opdock_type type = OPDOCK_BOOL; type < OPDOCK_TYPE_END; type++) {
            const opdock_type_info *info = opdock_type_describe(type);
            if (info && strlen(info->name) == length && strncmp(at, info->name, length) == 0)
                named = OPDOCK_TYPE_BIT(type);
        }
        if (!named)
            return print_error(EXIT_USAGE, "--classes needs a dtype such as f32, not \"%.*s\"",
                               (int)length, at);
        *dtypes |= named;
    }
    return EXIT_DONE;
}

static enum exit_status add_typical_cases(const struct session *session, const opdock_op *op,
                                          struct string_list *cases) {
    const opdock_op_info *info = opdock_op_describe(op);
    uint64_t dtypes = 0;
    const enum exit_status status = read_dtypes(session->classes, &dtypes);
    dtypes &= op_packs(op) ? 0 : info->types;
    for (opdock_type type = OPDOCK_BOOL; type < OPDOCK_TYPE_END && status == EXIT_DONE; type++) {
        for (uint32_t i = 0; i < info->class_count && (dtypes >> type & 1); i++) {
            char *case_text = typical_case(session->context, info, i, opdock_type_name(type));
            if (case_text)
                string_list_take(cases, case_text);
        }
    }
    return status;
}

/* Returns whether each operand is a whole quoted case, such as 'copy f32[8]'. */
static bool are_whole_cases(const struct string_list *operands) {
    bool whole = true;
    for (size_t i = 0; i < operands->count; i++) {
        const char *space = strpbrk(operands->items[i], " [(");
        whole &= space && *space == ' ' && strchr(space, '[');
    }
    return whole;
}

bool cases_are_given(const struct session *session) {
    bool given = session->cases;
    for (size_t i = 0; i < session->operands.count; i++)
        given |= strchr(session->operands.items[i], '[') != NULL;
    return given;
}

static enum exit_status add_cases_of_ops(struct session *session, const char *kind,
                                         opdock_purpose purpose, struct string_list *cases) {
    struct string_list every_op = {0};
    const struct string_list *ops = session->operands.count ? &session->operands : &every_op;
    enum exit_status status = ops->count ? EXIT_DONE : session_names(session, "ops", &every_op);
    for (size_t i = 0; i < ops->count && status == EXIT_DONE; i++) {
        const opdock_op *op = NULL;
        status = report_usage(opdock_op_find(session->context, ops->items[i], &op));
        if (status == EXIT_DONE && session->classes)
            status = add_typical_cases(session, op, cases);
        else if (status == EXIT_DONE)
            status = op_cases_expand(opdock_op_describe(op),
                                     purpose == OPDOCK_FOR_CHECK ? "check" : "bench", kind, cases);
    }
    string_list_free(&every_op);
    return status;
}

enum exit_status cases_choose(struct session *session, const opdock_device *device,
                              opdock_purpose purpose, struct string_list *cases) {
    const char *kind = opdock_device_describe(device)->kind;
    if (!cases_are_given(session))
        return add_cases_of_ops(session, kind, purpose, cases);
    if (session->cases)
        return case_file_read(session, kind, cases, NULL);
    if (!are_whole_cases(&session->operands))
        string_list_take(cases, string_list_join(&session->operands));
    else
        for (size_t i = 0; i < session->operands.count; i++)
            string_list_add(cases, session->operands.items[i]);
    return EXIT_DONE;
}

void cases_print(const struct string_list *cases, bool json) {
    if (!json) {
        for (size_t i = 0; i < cases->count; i++)
            puts(cases->items[i]);
        return;
    }
    opdock_text text = {0};
    opdock_json_open(&text, NULL, '{');
    opdock_json_open(&text, "cases", '[');
    for (size_t i = 0; i < cases->count; i++)
        opdock_json_string(&text, NULL, cases->items[i]);
    opdock_json_close(&text, ']');
    print_json_object(&text);
}

enum exit_status cases_list(struct session *session, opdock_purpose purpose) {
    opdock_device *device = NULL;
    struct string_list cases = {0};
    enum exit_status status =
        report_status(opdock_device_open(session->context, session->device_name, &device));
    if (status == EXIT_DONE)
        status = cases_choose(session, device, purpose, &cases);
    if (status == EXIT_DONE)
        cases_print(&cases, session->json);
    string_list_free(&cases);
    return status;
}
