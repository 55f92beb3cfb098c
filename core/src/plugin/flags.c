/* Parses a setting's text as a value of its flag's type. */
#include "plugin/plugin.h"

#include <inttypes.h>

opdock_status setting_value(const struct plugin *plugin, const struct setting *setting,
                            uint32_t *flag, int64_t *value) {
    const char *name = setting->name;
    const char *text = setting->text;
    int index = string_index(plugin->flag_names, name);
    if (index < 0)
        return FAIL_AT(setting, "unknown flag \"%s\"%s", name,
                       suggest_among(name, plugin->flag_names).text);
    const opdock_flag *def = &plugin->flags[index];
    *flag = (uint32_t)index;
    if (def->type == OPDOCK_FLAG_BOOL) {
        bool boolean = false;
        if (!parse_bool(text, &boolean))
            return FAIL_AT(setting, "%s must be true or false, not \"%s\"", name, text);
        *value = boolean;
    } else if (def->type == OPDOCK_FLAG_ENUM) {
        *value = string_index(def->choices, text);
        if (*value < 0)
            return FAIL_AT(setting, "%s cannot be \"%s\"%s", name, text,
                           suggest_among(text, def->choices).text);
    } else if (!parse_integer(text, value) || *value < def->min || *value > def->max) {
        return FAIL_AT(setting, "%s must be an integer from %" PRId64 " to %" PRId64 ", not \"%s\"",
                       name, def->min, def->max, text);
    }
    return OPDOCK_OK;
}
