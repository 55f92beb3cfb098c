/* Matches rules to devices and calls, and layers the flags that they set. */
#include "device/device.h"

#include <fnmatch.h>

bool rule_matches_device(const struct rule *rule, const opdock_device *device) {
    bool model = !rule->models.items;
    for (size_t i = 0; i < rule->models.count && !model; i++)
        model = fnmatch(rule->models.items[i]->text, device->info.model, FNM_CASEFOLD) == 0;
    return model && (!rule->devices.items || nodes_contain(rule->devices, device->info.kind) ||
                     nodes_contain(rule->devices, device->info.name));
}

bool rule_matches(const struct rule *rule, const opdock_device *device, const opdock_op *op,
                  opdock_type type) {
    if (rule->ops.items && !(op && nodes_contain(rule->ops, op->def.name)))
        return false;
    if (rule->dtypes.items && !(op && nodes_contain(rule->dtypes, opdock_type_name(type))))
        return false;
    return rule_matches_device(rule, device);
}

void flags_resolve(const struct plugin *plugin, struct flag_target target, int64_t *values,
                   const struct setting **sources) {
    for (uint32_t i = 0; i < plugin->flag_count; i++) {
        values[i] = plugin->flags[i].preset;
        if (sources)
            sources[i] = NULL;
    }
    const struct rule *layers[] = {plugin->rules,
                                   target.profile_entry ? &target.profile_entry->flags : NULL,
                                   target.device->registry->config->rules};
    for (size_t layer = 0; layer < COUNT(layers); layer++) {
        EACH (const struct rule, rule, layers[layer]) {
            if (!rule->settings || !rule_matches(rule, target.device, target.op, target.type))
                continue;
            EACH (const struct setting, setting, rule->settings) {
                uint32_t flag = 0;
                int64_t value = 0;
                if (!has_name_prefix(setting->name, plugin->name, '.') ||
                    setting_value(plugin, setting, &flag, &value) != OPDOCK_OK)
                    continue;
                values[flag] = value;
                if (sources)
                    sources[flag] = setting;
            }
        }
    }
}
