/* Checks the config against the plugins that have been found and loaded so far. */
#include "plugin/plugin.h"

#include <string.h>

static opdock_status check_op(const struct registry *registry, const struct node *name) {
    const struct plugin *owner =
        strchr(name->text, '.') ? plugin_find(registry, name->text) : &registry->builtin;
    if (!owner || !owner->has_tables || op_loaded(registry, name->text))
        return OPDOCK_OK;
    return FAIL_AT(name, "unknown op \"%s\"%s", name->text, suggest_op(registry, name->text).text);
}

opdock_status config_check(const struct registry *registry) {
    EACH (const struct rule, rule, registry->config->rules) {
        for (size_t i = 0; i < rule->ops.count; i++)
            TRY(check_op(registry, rule->ops.items[i]));
        EACH (const struct setting, setting, rule->settings) {
            const struct plugin *plugin = plugin_find(registry, setting->name);
            uint32_t flag = 0;
            int64_t value = 0;
            if (plugin && plugin->has_tables)
                TRY(setting_value(plugin, setting, &flag, &value));
        }
    }
    return OPDOCK_OK;
}
