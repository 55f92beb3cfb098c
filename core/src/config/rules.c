/* Reads the `flags` and `rules` sections of configs and manifests. */
#include "config/config.h"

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
                            const char *owner, struct setting **settings) {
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
            name = arena_format(arena, "%s.%s", owner, name);
        struct setting setting = {NULL, name, value->text, source, key->where};
        TRY(add_setting(arena, setting, settings));
        settings = &(*settings)->next;
    }
    return OPDOCK_OK;
}

static opdock_status read_flags(struct arena *arena, const struct node *parent, const char *owner,
                                struct rule *rule) {
    return settings_read(arena, parent, owner ? "manifest" : "config", owner, &rule->settings);
}

static opdock_status check_dtypes(struct nodes dtypes) {
    const char *names[OPDOCK_TYPE_END + 1] = {NULL};
    for (opdock_type type = OPDOCK_BOOL; type < OPDOCK_TYPE_END; type++)
        names[type] = type == OPDOCK_TYPE_COUNT ? "" : opdock_type_name(type);
    for (size_t i = 0; i < dtypes.count; i++) {
        const char *name = dtypes.items[i]->text;
        if (type_named(name) == OPDOCK_TYPE_COUNT)
            return FAIL_AT(dtypes.items[i], "unknown dtype \"%s\"%s", name,
                           suggest_among(name, names).text);
    }
    return OPDOCK_OK;
}

/* A key without a value matches every call, and an empty list matches none. */
static opdock_status warn_of_empty_keys(struct log *log, const struct node *match) {
    for (size_t i = 0; match && i < match->count; i += 2) {
        const struct node *key = match->items[i];
        const struct node *value = match->items[i + 1];
        if (value->kind == NODE_TEXT || value->count)
            continue;
        set_message("%s: match.%s is empty, and so matches %s", key->where, key->text,
                    value->kind == NODE_NULL ? "everything" : "nothing");
        TRY(warn(log));
    }
    return OPDOCK_OK;
}

static opdock_status read_match(struct log *log, const struct node *parent, const char *owner,
                                struct rule *rule) {
    static const char *const keys[] = {"op", "device", "dtype", "model", NULL};
    const struct node *match = NULL;
    TRY(node_get(parent, "match", NODE_MAP, &match));
    /* Ignoring a newer manifest's condition would widen its rule, so the plugin is skipped. */
    if (node_known_keys(match, keys) != OPDOCK_OK)
        return owner ? OPDOCK_ERROR_UNSUPPORTED : OPDOCK_ERROR_CONFIG;
    TRY(node_get_list(match, "op", NODE_TEXT, &rule->ops));
    TRY(node_get_list(match, "device", NODE_TEXT, &rule->devices));
    TRY(node_get_list(match, "dtype", NODE_TEXT, &rule->dtypes));
    TRY(node_get_list(match, "model", NODE_TEXT, &rule->models));
    TRY(warn_of_empty_keys(log, match));
    return owner ? OPDOCK_OK : check_dtypes(rule->dtypes);
}

static opdock_status read_rule(struct arena *arena, struct log *log, const struct node *node,
                               const char *owner, struct rule *rule) {
    static const char *const config_keys[] = {"match", "flags", "use", "prefer", NULL};
    static const char *const manifest_keys[] = {"match", "flags", NULL};
    if (owner) {
        for (size_t i = 0; i < node->count; i += 2)
            if (node_known_key(node->items[i], manifest_keys) != OPDOCK_OK)
                TRY(warn(log));
    } else {
        TRY(node_known_keys(node, config_keys));
        TRY(node_get(node, "use", NODE_TEXT, &rule->use));
        TRY(node_get_list(node, "prefer", NODE_TEXT, &rule->prefer));
    }
    TRY(read_match(log, node, owner, rule));
    return read_flags(arena, node, owner, rule);
}

opdock_status rules_read(struct arena *arena, struct log *log, const struct node *root,
                         const char *owner, struct rule **rules) {
    struct nodes list = {0};
    TRY(node_get_list(root, "rules", NODE_MAP, &list));
    struct rule *all = arena_array(arena, list.count + 1, sizeof *all);
    if (!all)
        return OPDOCK_ERROR_MEMORY;
    TRY(read_flags(arena, root, owner, &all[0]));
    for (size_t i = 0; i < list.count; i++) {
        TRY(read_rule(arena, log, list.items[i], owner, &all[i + 1]));
        all[i].next = &all[i + 1];
    }
    *rules = all;
    return OPDOCK_OK;
}
