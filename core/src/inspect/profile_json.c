/* Describes a profile file as JSON, for opdock_profile_read. */
#include "inspect/inspect.h"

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

static void write_entry(opdock_text *json, const struct profile_entry *entry) {
    opdock_json_open(json, NULL, '{');
    opdock_json_string(json, "case", entry->case_node->text);
    opdock_json_open(json, "order", '[');
    for (size_t i = 0; i < entry->order.count; i++)
        opdock_json_string(json, NULL, entry->order.items[i]->text);
    opdock_json_close(json, ']');
    write_texts(json, "seconds", entry->seconds, true);
    opdock_json_open(json, "flags", '{');
    EACH (const struct setting, setting, entry->flags.settings)
        opdock_json_string(json, setting->name, setting->text);
    opdock_json_close(json, '}');
    write_texts(json, "wrong", entry->wrong, false);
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
            write_entry(&json, &profile->entries[i]);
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
