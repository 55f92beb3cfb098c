/* Reads the config, and checks it against plugins as they load. */
#include "engine.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { CONFIG_FORMAT = 1 };

static opdock_status read_plugins(const struct node *root, struct config *config) {
    static const char *const keys[] = {"paths", "require", "deny", NULL};
    const struct node *plugins = NULL;
    TRY(node_get(root, "plugins", NODE_MAP, &plugins));
    TRY(node_known_keys(plugins, keys));
    TRY(node_get_list(plugins, "paths", NODE_TEXT, &config->paths));
    TRY(node_get_list(plugins, "require", NODE_TEXT, &config->require));
    return node_get_list(plugins, "deny", NODE_TEXT, &config->deny);
}

static opdock_status read_file(opdock_context *context, const char *given) {
    static const char *const keys[] = {"config", "plugins", "device", "fallback",
                                       "flags",  "rules",   NULL};
    static const char *const fallbacks[] = {"none", "host", NULL};
    struct config *config = &context->config;
    const struct node *root = NULL;
    const struct node *value = NULL;
    TRY(document_read(&context->arena, given, &root));
    TRY(node_expect(root, NODE_MAP, "a config"));

    int64_t format = CONFIG_FORMAT;
    TRY(node_get(root, "config", NODE_TEXT, &value));
    if (value && (!parse_integer(value->text, &format) || format != CONFIG_FORMAT))
        return FAIL_AT(value, "config format \"%s\" is unknown; this opdock reads %d", value->text,
                       CONFIG_FORMAT);
    TRY(node_known_keys(root, keys));
    TRY(read_plugins(root, config));
    TRY(node_get_list(root, "device", NODE_TEXT, &config->devices));
    TRY(node_get(root, "fallback", NODE_TEXT, &value));
    if (value && word_index(fallbacks, value->text) < 0)
        return FAIL_AT(value, "fallback \"%s\" is unknown; write \"none\" or \"host\"",
                       value->text);
    config->fallback = value && strcmp(value->text, "host") == 0 ? value : NULL;

    char path[PATH_MAX];
    const char *slash = realpath(given, path) ? strrchr(path, '/') : NULL;
    if (slash) { /* a pipe has no folder */
        config->folder = arena_format(&context->arena, "%.*s", (int)(slash - path), path);
        if (!config->folder)
            return OPDOCK_ERROR_MEMORY;
    }
    return rules_read(context, root, NULL, &config->rules);
}

opdock_status config_read(opdock_context *context, const char *path) {
    if (path && *path)
        TRY(read_file(context, path));
    const char *flags = secure_getenv("OPDOCK_FLAGS");
    if (!flags)
        return OPDOCK_OK;
    struct rule *rule = arena_array(&context->arena, 1, sizeof *rule);
    if (!rule)
        return OPDOCK_ERROR_MEMORY;
    APPEND(context->config.rules, rule);
    return settings_parse(&context->arena, flags, "environment", "OPDOCK_FLAGS", &rule->settings);
}

static opdock_status check_op(const opdock_context *context, const struct node *name) {
    const struct plugin *owner =
        strchr(name->text, '.') ? plugin_find(context, name->text) : &context->builtin;
    if (!owner || !owner->has_tables || op_loaded(context, name->text))
        return OPDOCK_OK;
    return FAIL_AT(name, "unknown op \"%s\"%s", name->text, op_hint(context, name->text).text);
}

opdock_status config_check(const opdock_context *context) {
    EACH (const struct rule, rule, context->config.rules) {
        for (size_t i = 0; i < rule->ops.count; i++)
            TRY(check_op(context, rule->ops.items[i]));
        EACH (const struct setting, setting, rule->settings) {
            const struct plugin *plugin = plugin_find(context, setting->name);
            uint32_t flag = 0;
            int64_t value = 0;
            if (plugin && plugin->has_tables)
                TRY(setting_value(plugin, setting, &flag, &value));
        }
    }
    return OPDOCK_OK;
}

bool config_denies(const opdock_context *context, const char *name) {
    if (nodes_contain(context->config.deny, name))
        return true;
    if (plugin_find(context, name))
        return false;
    EACH (const struct plugin, plugin, context->plugins)
        if (plugin->denied && belongs_to(name, plugin->name))
            return true;
    for (size_t i = 0; i < context->config.deny.count; i++)
        if (belongs_to(name, context->config.deny.items[i]->text))
            return true;
    return false;
}
