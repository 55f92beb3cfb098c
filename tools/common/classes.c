/* Converts between a class of calls and the typical case that names it. */
#include "common/common.h"

#include <stdlib.h>

char *typical_case(opdock_context *context, const opdock_op_info *op, uint32_t class_index,
                   const char *dtype) {
    char arguments[256] = "";
    opdock_case *parsed = NULL;
    op->typical(class_index, dtype, arguments, sizeof arguments - 1);
    char *case_text = format_string("%s %s", op->name, arguments);
    if (opdock_case_parse(context, case_text, &parsed) != OPDOCK_OK) {
        free(case_text);
        return NULL;
    }
    opdock_case_free(parsed);
    return case_text;
}

char *class_name_of(opdock_context *context, opdock_device *device, const char *case_text) {
    opdock_case *parsed = NULL;
    char *text = NULL;
    char *name = NULL;
    if (opdock_case_parse(context, case_text, &parsed) == OPDOCK_OK &&
        opdock_explain(device, parsed->op, parsed->args, parsed->count, NULL, &text) == OPDOCK_OK) {
        const struct json root = json_parse(text);
        name = format_string("%s %s", json_field(root, "op"), json_field(root, "routed_like"));
        json_free(root);
    }
    opdock_text_free(text);
    opdock_case_free(parsed);
    return name;
}
