/* Reads the files that `opdock tune` writes. */
#include "report.h"

enum { PROFILE_FORMAT = 1 };

static opdock_status get_required(const struct node *map, const char *key,
                                  const struct node **value) {
    TRY(node_get(map, key, NODE_TEXT, value));
    return *value ? OPDOCK_OK : FAIL_AT(map, "\"%s\" is missing here", key);
}

static opdock_status read_finding(struct arena *arena, const struct node *map,
                                  struct finding *finding) {
    static const char *const keys[] = {"case", "order", "seconds", "flags", "wrong", NULL};
    TRY(node_known_keys(map, keys));
    TRY(get_required(map, "case", &finding->spelled));
    TRY(node_get_list(map, "order", NODE_TEXT, &finding->order));
    TRY(node_get_texts(map, "wrong", &finding->wrong));
    TRY(node_get_texts(map, "seconds", &finding->seconds));
    for (size_t i = 1; finding->seconds && i < finding->seconds->count; i += 2) {
        const struct node *value = finding->seconds->items[i];
        double seconds = 0;
        if (!parse_real(value->text, &seconds) || !(seconds >= 0 && seconds <= 1e9))
            return FAIL_AT(value, "\"%s\" is no time in seconds", value->text);
    }
    return settings_read(arena, map, "profile", NULL, &finding->flags.settings);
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
    profile->findings = arena_array(arena, routes.count, sizeof *profile->findings);
    if (!profile->findings)
        return OPDOCK_ERROR_MEMORY;
    for (size_t i = 0; i < routes.count; i++) {
        profile->findings[i].profile = profile;
        TRY(read_finding(arena, routes.items[i], &profile->findings[i]));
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

static void write_texts(opdock_text *json, const char *key, const struct node *map, bool numbers) {
    opdock_json_open(json, key, '{');
    for (size_t i = 0; map && i < map->count; i += 2) {
        double number = 0;
        if (numbers && parse_real(map->items[i + 1]->text, &number))
            opdock_json_number(json, map->items[i]->text, number);
        else
            opdock_json_string(json, map->items[i]->text, map->items[i + 1]->text);
    }
    opdock_json_close(json, '}');
}

static void write_finding(opdock_text *json, const struct finding *finding) {
    opdock_json_open(json, NULL, '{');
    opdock_json_string(json, "case", finding->spelled->text);
    opdock_json_open(json, "order", '[');
    for (size_t i = 0; i < finding->order.count; i++)
        opdock_json_string(json, NULL, finding->order.items[i]->text);
    opdock_json_close(json, ']');
    write_texts(json, "seconds", finding->seconds, true);
    opdock_json_open(json, "flags", '{');
    EACH (const struct setting, setting, finding->flags.settings)
        opdock_json_string(json, setting->name, setting->text);
    opdock_json_close(json, '}');
    write_texts(json, "wrong", finding->wrong, false);
    opdock_json_close(json, '}');
}

static opdock_status describe(struct arena *arena, const char *path, char **out) {
    struct profile *profiles = NULL;
    TRY(profiles_read(arena, path, &profiles));
    opdock_text json = {0};
    opdock_json_open(&json, NULL, '{');
    opdock_json_int(&json, "profile", PROFILE_FORMAT);
    opdock_json_open(&json, "devices", '[');
    EACH (const struct profile, profile, profiles) {
        opdock_json_open(&json, NULL, '{');
        opdock_json_string(&json, "kind", profile->kind->text);
        opdock_json_string(&json, "model", profile->model->text);
        write_texts(&json, "plugins", profile->versions, false);
        opdock_json_open(&json, "routes", '[');
        for (size_t i = 0; i < profile->count; i++)
            write_finding(&json, &profile->findings[i]);
        opdock_json_close(&json, ']');
        opdock_json_close(&json, '}');
    }
    opdock_json_close(&json, ']');
    return report_finish(&json, out);
}

opdock_status opdock_profile_read(const char *path, char **json) {
    NEED(path);
    NEED(json);
    struct arena arena = {0};
    const opdock_status status = describe(&arena, path, json);
    arena_free(&arena);
    return status;
}
