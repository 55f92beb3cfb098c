/* Reads the `flags` and `rules` that configs and manifests share, and matches rules to calls. */
#include "engine.h"

#include <fnmatch.h>
#include <string.h>

static opdock_status add_setting(struct arena *arena, struct setting value,
                                 struct setting **settings) {
    struct setting *setting = arena_array(arena, 1, sizeof *setting);
    if (!setting || !value.name || !value.text)
        return OPDOCK_ERROR_MEMORY;
    const char *dot = strchr(value.name, '.');
    if (!dot || dot == value.name || !dot[1])
        return FAIL(OPDOCK_ERROR_CONFIG, "%s: \"%s\" is no flag; write PLUGIN.NAME", value.where,
                    value.name);
    *setting = value;
    APPEND(*settings, setting);
    return OPDOCK_OK;
}

static const char *trimmed(struct arena *arena, const char *begin, const char *end) {
    while (begin < end && strchr(" \t\r\n", *begin))
        begin++;
    while (begin < end && strchr(" \t\r\n", end[-1]))
        end--;
    return arena_format(arena, "%.*s", (int)(end - begin), begin);
}

opdock_status settings_parse(struct arena *arena, const char *text, const char *source,
                             const char *where, struct setting **settings) {
    for (;;) {
        text += strspn(text, ", \t\r\n");
        if (!*text)
            return OPDOCK_OK;
        const char *end = strchrnul(text, ',');
        const char *equals = memchr(text, '=', (size_t)(end - text));
        if (!equals)
            return FAIL(OPDOCK_ERROR_CONFIG, "%s: \"%.*s\" has no value; write PLUGIN.NAME=VALUE",
                        where, (int)(end - text), text);
        struct setting setting = {NULL, trimmed(arena, text, equals),
                                  trimmed(arena, equals + 1, end), source, where};
        TRY(add_setting(arena, setting, settings));
        text = end;
    }
}

/* A manifest names its plugin's flags with or without the plugin's name. */
opdock_status settings_read(struct arena *arena, const struct node *parent, const char *source,
                            const struct plugin *owner, struct setting **settings) {
    const struct node *map = NULL;
    TRY(node_get(parent, "flags", NODE_MAP, &map));
    for (size_t i = 0; map && i < map->count; i += 2) {
        const struct node *key = map->items[i];
        const struct node *value = map->items[i + 1];
        if (value->kind != NODE_TEXT)
            return FAIL_AT(key, "flag \"%s\" needs a single value, as in {PLUGIN.NAME: 8}",
                           key->text);
        const char *name = key->text;
        if (owner && !strchr(name, '.'))
            name = arena_format(arena, "%s.%s", owner->name, name);
        struct setting setting = {NULL, name, value->text, source, key->where};
        TRY(add_setting(arena, setting, settings));
        settings = &(*settings)->next;
    }
    return OPDOCK_OK;
}

static opdock_status read_flags(struct arena *arena, const struct node *parent,
                                const struct plugin *owner, struct rule *rule) {
    return settings_read(arena, parent, owner ? "manifest" : "config", owner, &rule->settings);
}

static opdock_status check_dtypes(struct nodes dtypes) {
    for (size_t i = 0; i < dtypes.count; i++) {
        struct hint hint = {.wrong = dtypes.items[i]->text};
        if (type_named(hint.wrong) != OPDOCK_TYPE_COUNT)
            continue;
        for (opdock_type type = OPDOCK_BOOL; type < OPDOCK_TYPE_COUNT; type++)
            hint_offer(&hint, opdock_type_name(type));
        return FAIL_AT(dtypes.items[i], "unknown dtype \"%s\"%s", hint.wrong, hint.text);
    }
    return OPDOCK_OK;
}

/* An absent value widens the rule to every call, and an empty list narrows it to none. */
static opdock_status warn_of_empty_keys(opdock_context *context, const struct node *match) {
    for (size_t i = 0; match && i < match->count; i += 2) {
        const struct node *key = match->items[i];
        const struct node *value = match->items[i + 1];
        if (value->kind == NODE_TEXT || value->count)
            continue;
        set_message("%s: match.%s is empty, and so matches %s", key->where, key->text,
                    value->kind == NODE_NULL ? "everything" : "nothing");
        TRY(warn(context));
    }
    return OPDOCK_OK;
}

static opdock_status read_match(opdock_context *context, const struct node *parent,
                                const struct plugin *owner, struct rule *rule) {
    static const char *const keys[] = {"op", "device", "dtype", "model", NULL};
    const struct node *match = NULL;
    TRY(node_get(parent, "match", NODE_MAP, &match));
    /* To ignore a newer manifest's condition would widen its rule, so the plugin is skipped. */
    if (node_known_keys(match, keys) != OPDOCK_OK)
        return owner ? OPDOCK_ERROR_UNSUPPORTED : OPDOCK_ERROR_CONFIG;
    TRY(node_get_list(match, "op", NODE_TEXT, &rule->ops));
    TRY(node_get_list(match, "device", NODE_TEXT, &rule->devices));
    TRY(node_get_list(match, "dtype", NODE_TEXT, &rule->dtypes));
    TRY(node_get_list(match, "model", NODE_TEXT, &rule->models));
    TRY(warn_of_empty_keys(context, match));
    return owner ? OPDOCK_OK : check_dtypes(rule->dtypes);
}

static opdock_status read_rule(opdock_context *context, const struct node *node,
                               const struct plugin *owner, struct rule *rule) {
    static const char *const config_keys[] = {"match", "flags", "use", "prefer", NULL};
    static const char *const manifest_keys[] = {"match", "flags", NULL};
    if (owner) {
        for (size_t i = 0; i < node->count; i += 2)
            if (node_known_key(node->items[i], manifest_keys) != OPDOCK_OK)
                TRY(warn(context));
    } else {
        TRY(node_known_keys(node, config_keys));
        TRY(node_get(node, "use", NODE_TEXT, &rule->use));
        TRY(node_get_list(node, "prefer", NODE_TEXT, &rule->prefer));
    }
    TRY(read_match(context, node, owner, rule));
    return read_flags(&context->arena, node, owner, rule);
}

opdock_status rules_read(opdock_context *context, const struct node *root,
                         const struct plugin *owner, struct rule **rules) {
    struct nodes list = {0};
    TRY(node_get_list(root, "rules", NODE_MAP, &list));
    struct rule *all = arena_array(&context->arena, list.count + 1, sizeof *all);
    if (!all)
        return OPDOCK_ERROR_MEMORY;
    TRY(read_flags(&context->arena, root, owner, &all[0]));
    for (size_t i = 0; i < list.count; i++) {
        TRY(read_rule(context, list.items[i], owner, &all[i + 1]));
        all[i].next = &all[i + 1];
    }
    *rules = all;
    return OPDOCK_OK;
}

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
