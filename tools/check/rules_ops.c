/* Rules 11 and 12: tests the definitions of the ops that a plugin adds. */
#include "check/rules.h"

#include <stdlib.h>
#include <string.h>

/* Each typical case must be routed to its own class. Returns NULL, or a problem that the caller
 * frees. */
static char *check_typical_cases(const struct session *session, opdock_device *device,
                                 const opdock_op_info *op) {
    bool any = false;
    for (uint32_t i = 0; i < op->class_count * OPDOCK_TYPE_END; i++) {
        const opdock_type type = (opdock_type)(i % OPDOCK_TYPE_END);
        char *case_text =
            op->types >> type & 1
                ? typical_case(session->context, op, i / OPDOCK_TYPE_END, opdock_type_name(type))
                : NULL;
        if (!case_text)
            continue;
        char *class_name = class_name_of(session->context, device, case_text);
        char *problem =
            !class_name ? format_string("%s: %s", case_text, opdock_last_error())
            : strcmp(class_name, case_text) != 0
                ? format_string("the typical case %s is routed like %s", case_text, class_name)
                : NULL;
        free(class_name);
        free(case_text);
        if (problem)
            return problem;
        any = true;
    }
    return any ? NULL : format_string("no typical case of %s is valid", op->name);
}

static void test_op(const struct session *session, opdock_device *device, const opdock_op_info *op,
                    struct rule_results *results) {
    crash_report_activity("the op %s was examined", op->name);
    char *problem = check_typical_cases(session, device, op);
    rule_expect(results, !problem, 11, "%s", problem ? problem : "");
    free(problem);
    rule_expect(results, strstr(op->cases, "[check"), 12, "%s lists no cases to check", op->name);
}

void check_op_rules(const struct session *session, struct rule_results *results) {
    const struct json ops = json_get(session->listing, "ops");
    const struct json devices = json_get(session->listing, "devices");
    const size_t length = strlen(session->plugin);
    opdock_device *device = NULL; /* any device can classify a call */
    if (!json_count(devices) ||
        opdock_device_open(session->context, json_field(json_at(devices, 0), "name"), &device) !=
            OPDOCK_OK)
        return;
    for (size_t i = 0; i < json_count(ops); i++) {
        const char *name = json_field(json_at(ops, i), "name");
        const opdock_op *op = NULL;
        if (strncmp(name, session->plugin, length) == 0 && name[length] == '.' &&
            opdock_op_find(session->context, name, &op) == OPDOCK_OK && !op_packs(op))
            test_op(session, device, opdock_op_describe(op), results);
    }
}
