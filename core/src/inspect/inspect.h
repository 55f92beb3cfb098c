/* The entry points that describe, check and time. This header has what their JSON shares. */
#ifndef OPDOCK_INSPECT_H
#define OPDOCK_INSPECT_H

#include "context/context.h"

static inline void report_flag_value(opdock_text *json, const char *key, const opdock_flag *flag,
                                     int64_t value) {
    if (flag->type == OPDOCK_FLAG_BOOL)
        opdock_json_bool(json, key, value);
    else if (flag->type == OPDOCK_FLAG_ENUM)
        opdock_json_string(json, key, flag->choices[value]);
    else
        opdock_json_int(json, key, value);
}

/* The caller must hold the context's lock. */
static inline void report_warnings(opdock_text *json, const opdock_context *context) {
    opdock_json_open(json, "warnings", '[');
    EACH (const struct warning, warning, context->log.warnings)
        opdock_json_string(json, NULL, warning->text);
    opdock_json_close(json, ']');
}

static inline opdock_status report_finish(opdock_text *json, char **out) {
    opdock_json_close(json, '}');
    char *text = opdock_text_take(json);
    if (!text)
        return OUT_OF_MEMORY();
    *out = text;
    return OPDOCK_OK;
}

#endif
