/* Rules 11 and 12: what the definition of a plugin's own op must bring. */
#include "check/rules.h"

#include <stdlib.h>
#include <string.h>

/* NULL, or a problem to be freed. */
static char *stray_typical(const struct session *session, opdock_device *device,
                           const opdock_op_info *op) {
    bool any = false;
    for (uint32_t i = 0; i < op->class_count * OPDOCK_TYPE_COUNT; i++) {
        char *spelled = case_of_class(session, op, i / OPDOCK_TYPE_COUNT,
                                      opdock_type_name((opdock_type)(i % OPDOCK_TYPE_COUNT)));
        if (!spelled)
            continue;
        char *like = class_of_case(session, device, spelled);
        char *problem = !like ? formatted("%s: %s", spelled, opdock_last_error())
                        : strcmp(like, spelled) != 0
                            ? formatted("the typical case %s is routed like %s", spelled, like)
                            : NULL;
        free(like);
        free(spelled);
        if (problem)
            return problem;
        any = true;
    }
    return any ? NULL : formatted("no typical case of %s is valid", op->name);
}

static void judge_op(const struct session *session, opdock_device *device, const opdock_op_info *op,
                     struct findings *findings) {
    audit_doing("the op %s was examined", op->name);
    char *problem = stray_typical(session, device, op);
    audit_judge(findings, !problem, 11, "%s", problem ? problem : "");
    free(problem);
    audit_judge(findings, strstr(op->cases, "[check"), 12, "%s lists no cases to check", op->name);
}

void audit_ops(const struct session *session, struct findings *findings) {
    const struct json ops = json_get(session->listing, "ops");
    const struct json devices = json_get(session->listing, "devices");
    const size_t length = strlen(session->plugin);
    opdock_device *device = NULL; /* any will do to classify a call */
    if (!json_count(devices) ||
        opdock_device_open(session->context, json_field(json_at(devices, 0), "name"), &device) !=
            OPDOCK_OK)
        return;
    for (size_t i = 0; i < json_count(ops); i++) {
        const char *name = json_field(json_at(ops, i), "name");
        const opdock_op *op = NULL;
        if (strncmp(name, session->plugin, length) == 0 && name[length] == '.' &&
            opdock_op_find(session->context, name, &op) == OPDOCK_OK)
            judge_op(session, device, opdock_op_describe(op), findings);
    }
}
