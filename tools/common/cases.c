/* Chooses the cases that check, bench and tune work on. */
#include "common/common.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *case_of_class(const struct session *session, const opdock_op_info *op, uint32_t class_index,
                    const char *dtype) {
    char arguments[256] = "";
    opdock_case *parsed = NULL;
    op->typical(class_index, dtype, arguments, sizeof arguments - 1);
    char *spelled = formatted("%s %s", op->name, arguments);
    if (opdock_case_parse(session->context, spelled, &parsed) != OPDOCK_OK) {
        free(spelled);
        return NULL;
    }
    opdock_case_free(parsed);
    return spelled;
}

char *class_of_case(const struct session *session, opdock_device *device, const char *spelled) {
    opdock_case *parsed = NULL;
    char *text = NULL;
    char *name = NULL;
    if (opdock_case_parse(session->context, spelled, &parsed) == OPDOCK_OK &&
        opdock_explain(device, parsed->op, parsed->args, parsed->count, NULL, &text) == OPDOCK_OK) {
        const struct json root = json_parse(text);
        name = formatted("%s %s", json_field(root, "op"), json_field(root, "routed_like"));
        json_free(root);
    }
    opdock_text_free(text);
    opdock_case_free(parsed);
    return name;
}

/* Bit i stands for type i. */
static enum exit_status read_dtypes(const char *list, uint32_t *dtypes) {
    for (const char *at = list; *(at += strspn(at, ", ")); at += strcspn(at, ", ")) {
        const size_t length = strcspn(at, ", ");
        uint32_t named = 0;
        for (opdock_type type = OPDOCK_BOOL; type <= OPDOCK_TYPE_COUNT; type++) {
            const char *name = type < OPDOCK_TYPE_COUNT ? opdock_type_name(type) : "all";
            if (strlen(name) == length && strncmp(at, name, length) == 0)
                named = type < OPDOCK_TYPE_COUNT ? 1U << type : (1U << type) - 1;
        }
        if (!named)
            return complain(EXIT_USAGE, "--classes needs a dtype such as f32, not \"%.*s\"",
                            (int)length, at);
        *dtypes |= named;
    }
    return EXIT_DONE;
}

static enum exit_status add_classes(const struct session *session, const opdock_op_info *op,
                                    struct words *cases) {
    uint32_t dtypes = 0;
    const enum exit_status status = read_dtypes(session->classes, &dtypes);
    for (opdock_type type = OPDOCK_BOOL; type < OPDOCK_TYPE_COUNT && status == EXIT_DONE; type++) {
        for (uint32_t i = 0; i < op->class_count && (dtypes >> type & 1); i++) {
            char *spelled = case_of_class(session, op, i, opdock_type_name(type));
            if (spelled)
                words_take(cases, spelled);
        }
    }
    return status;
}

/* As in 'copy f32[8]': an op and a tensor in one word. */
static bool are_whole_cases(const struct words *words) {
    bool whole = true;
    for (size_t i = 0; i < words->count; i++) {
        const char *space = strpbrk(words->items[i], " [");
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

static enum exit_status add_of_ops(struct session *session, const char *kind,
                                   opdock_purpose purpose, struct words *cases) {
    struct words every_op = {0};
    const struct words *ops = session->operands.count ? &session->operands : &every_op;
    enum exit_status status = ops->count ? EXIT_DONE : session_names(session, "ops", &every_op);
    for (size_t i = 0; i < ops->count && status == EXIT_DONE; i++) {
        const opdock_op *op = NULL;
        status = report_usage(opdock_op_find(session->context, ops->items[i], &op));
        if (status == EXIT_DONE && session->classes)
            status = add_classes(session, opdock_op_describe(op), cases);
        else if (status == EXIT_DONE)
            status = caselist_expand(opdock_op_describe(op),
                                     purpose == OPDOCK_FOR_CHECK ? "check" : "bench", kind, cases);
    }
    words_free(&every_op);
    return status;
}

enum exit_status cases_choose(struct session *session, const opdock_device *device,
                              opdock_purpose purpose, struct words *cases) {
    const char *kind = opdock_device_describe(device)->kind;
    if (!cases_are_given(session))
        return add_of_ops(session, kind, purpose, cases);
    if (session->cases)
        return recording_read(session, kind, cases, NULL);
    if (!are_whole_cases(&session->operands))
        words_take(cases, words_join(&session->operands));
    else
        for (size_t i = 0; i < session->operands.count; i++)
            words_add(cases, session->operands.items[i]);
    return EXIT_DONE;
}

void cases_print(const struct words *cases, bool json) {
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
    struct words cases = {0};
    enum exit_status status =
        report(opdock_device_open(session->context, session->device_name, &device));
    if (status == EXIT_DONE)
        status = cases_choose(session, device, purpose, &cases);
    if (status == EXIT_DONE)
        cases_print(&cases, session->json);
    words_free(&cases);
    return status;
}
