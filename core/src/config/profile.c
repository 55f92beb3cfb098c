/* Reads the files that `opdock tune` writes. */
#include "config/config.h"

static opdock_status get_required(const struct node *map, const char *key,
                                  const struct node **value) {
    TRY(node_get(map, key, NODE_TEXT, value));
    return *value ? OPDOCK_OK : FAIL_AT(map, "\"%s\" is missing here", key);
}

static opdock_status read_entry(struct arena *arena, const struct node *map,
                                struct profile_entry *entry) {
    static const char *const keys[] = {"case", "order", "seconds", "flags", "wrong", NULL};
    TRY(node_known_keys(map, keys));
    TRY(get_required(map, "case", &entry->case_node));
    TRY(node_get_list(map, "order", NODE_TEXT, &entry->order));
    TRY(node_get_texts(map, "wrong", &entry->wrong));
    TRY(node_get_texts(map, "seconds", &entry->seconds));
    for (size_t i = 1; entry->seconds && i < entry->seconds->count; i += 2) {
        const struct node *value = entry->seconds->items[i];
        double seconds = 0;
        if (!parse_real(value->text, &seconds) || !(seconds >= 0 && seconds <= 1e9))
            return FAIL_AT(value, "\"%s\" is no time in seconds", value->text);
    }
    return settings_read(arena, map, "profile", NULL, &entry->flags.settings);
}

static opdock_status read_part(struct arena *arena, const struct node *map,
                               struct profile *profile) {
    static const char *const keys[] = {"kind", "model", "plugins", "routes", NULL};
    struct nodes routes = {0};
    TRY(node_known_keys(map, keys));
    TRY(get_required(map, "kind", &profile->kind));
    TRY(get_required(map, "model", &profile->model));
    TRY(node_get_texts(map, "plugins", &profile->versions));
    TRY(node_get_list(map, "routes", NODE_MAP, &routes));
    profile->count = routes.count;
    profile->entries = arena_array(arena, routes.count, sizeof *profile->entries);
    if (!profile->entries)
        return OPDOCK_ERROR_MEMORY;
    for (size_t i = 0; i < routes.count; i++) {
        profile->entries[i].profile = profile;
        TRY(read_entry(arena, routes.items[i], &profile->entries[i]));
    }
    return OPDOCK_OK;
}

opdock_status profiles_read(struct arena *arena, const char *path, struct profile **profiles) {
    static const char *const keys[] = {"profile", "devices", NULL};
    const struct node *root = NULL;
    const struct node *value = NULL;
    struct nodes parts = {0};
    int64_t format = 0;
    TRY(document_read(arena, path, &root));
    if (root->kind == NODE_NULL)
        return OPDOCK_OK;
    TRY(node_expect(root, NODE_MAP, "a profile"));
    if (node_get(root, "profile", NODE_TEXT, &value) != OPDOCK_OK || !value ||
        !parse_integer(value->text, &format) || format < 1)
        return FAIL_AT(root, "this is no profile, as it lacks \"profile: %d\"", PROFILE_FORMAT);
    if (format > PROFILE_FORMAT)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s: profile format %s is newer than this opdock",
                    value->where, value->text);
    TRY(node_known_keys(root, keys));
    TRY(node_get_list(root, "devices", NODE_MAP, &parts));
    struct profile *all = arena_array(arena, parts.count, sizeof *all);
    if (!all)
        return OPDOCK_ERROR_MEMORY;
    for (size_t i = 0; i < parts.count; i++) {
        all[i].path = path;
        all[i].next = i + 1 < parts.count ? &all[i + 1] : NULL;
        TRY(read_part(arena, parts.items[i], &all[i]));
    }
    if (parts.count)
        APPEND(*profiles, all);
    return OPDOCK_OK;
}
