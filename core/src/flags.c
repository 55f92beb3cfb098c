/* Gives settings their types, and layers them. */
#include "engine.h"

#include <inttypes.h>

opdock_status setting_value(const struct plugin *plugin, const struct setting *setting,
                            uint32_t *flag, int64_t *value) {
    const char *name = setting->name;
    const char *text = setting->text;
    int index = word_index(plugin->flag_names, name);
    if (index < 0)
        return FAIL_AT(setting, "unknown flag \"%s\"%s", name,
                       hint_among(name, plugin->flag_names).text);
    const opdock_flag *def = &plugin->flags[index];
    *flag = (uint32_t)index;
    if (def->type == OPDOCK_FLAG_BOOL) {
        bool truth = false;
        if (!parse_truth(text, &truth))
            return FAIL_AT(setting, "%s must be true or false, not \"%s\"", name, text);
        *value = truth;
    } else if (def->type == OPDOCK_FLAG_ENUM) {
        *value = word_index(def->choices, text);
        if (*value < 0)
            return FAIL_AT(setting, "%s cannot be \"%s\"%s", name, text,
                           hint_among(text, def->choices).text);
    } else if (!parse_integer(text, value) || *value < def->min || *value > def->max) {
        return FAIL_AT(setting, "%s must be an integer from %" PRId64 " to %" PRId64 ", not \"%s\"",
                       name, def->min, def->max, text);
    }
    return OPDOCK_OK;
}

void flags_resolve(const struct plugin *plugin, struct calls calls, int64_t *values,
                   const struct setting **sources) {
    for (uint32_t i = 0; i < plugin->flag_count; i++) {
        values[i] = plugin->flags[i].preset;
        if (sources)
            sources[i] = NULL;
    }
    const struct rule *layers[] = {plugin->rules, calls.finding ? &calls.finding->flags : NULL,
                                   calls.device->context->config.rules};
    for (size_t layer = 0; layer < COUNT(layers); layer++) {
        EACH (const struct rule, rule, layers[layer]) {
            if (!rule->settings || !rule_matches(rule, calls.device, calls.op, calls.type))
                continue;
            EACH (const struct setting, setting, rule->settings) {
                uint32_t flag = 0;
                int64_t value = 0;
                if (!has_stem(setting->name, plugin->name, '.') ||
                    setting_value(plugin, setting, &flag, &value) != OPDOCK_OK)
                    continue;
                values[flag] = value;
                if (sources)
                    sources[flag] = setting;
            }
        }
    }
}
