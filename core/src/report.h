/* What the JSON of opdock_list and of opdock_explain have in common. */
#ifndef OPDOCK_REPORT_H
#define OPDOCK_REPORT_H

#include "engine.h"

#include <opdock/sdk/text.h>

static inline void report_flag_value(opdock_text *json, const char *key, const opdock_flag *flag,
                                     int64_t value) {
    if (flag->type == OPDOCK_FLAG_BOOL)
        opdock_json_bool(json, key, value);
    else if (flag->type == OPDOCK_FLAG_ENUM)
        opdock_json_string(json, key, flag->choices[value]);
    else
        opdock_json_int(json, key, value);
}

/* Under the context's lock. */
static inline void report_warnings(opdock_text *json, const opdock_context *context) {
    opdock_json_open(json, "warnings", '[');
    EACH (const struct warning, warning, context->warnings)
        opdock_json_string(json, NULL, warning->text);
    opdock_json_close(json, ']');
}

/* unmatched.c: the settings that name nothing here, once all has been loaded. */
void report_inactive(opdock_text *json, opdock_context *context);

static inline opdock_status report_finish(opdock_text *json, char **out) {
    opdock_json_close(json, '}');
    char *text = opdock_text_take(json);
    if (!text)
        return OUT_OF_MEMORY();
    *out = text;
    return OPDOCK_OK;
}

#endif
