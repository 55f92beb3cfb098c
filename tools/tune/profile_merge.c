/* Merges new routes into a profile, and carries its bars over to them. */
#include "tune/profile_yaml.h"

#include <stdlib.h>
#include <string.h>

struct merger {
    const struct session *session;
    opdock_device *device;
    struct json *new_routes;
    size_t count;
};

static const char steps[] = "composite/steps";

/* Returns the version of the loaded plugin of that name, or NULL. */
static const char *version_of(const struct session *session, const char *name) {
    const struct json plugins = json_get(session->listing, "plugins");
    for (size_t i = 0; i < json_count(plugins); i++) {
        const struct json plugin = json_at(plugins, i);
        if (strcmp(json_field(plugin, "name"), name) == 0 &&
            strcmp(json_field(plugin, "state"), "loaded") == 0)
            return json_field(plugin, "version");
    }
    return NULL;
}

static bool is_of_device(struct json part, const opdock_device *device) {
    const opdock_device_info *info = opdock_device_describe(device);
    return strcmp(json_field(part, "kind"), info->kind) == 0 &&
           strcmp(json_field(part, "model"), info->model) == 0;
}

/* Returns whether the part was made with another version of a plugin. `name` is "plugin" or
 * "plugin/impl". An op's steps have no version, and change with any plugin that they may call. */
static bool plugin_has_changed(const struct session *session, struct json part, const char *name) {
    const struct json versions = json_get(part, "plugins");
    for (size_t i = 0; strcmp(name, steps) == 0 && i < json_count(versions); i++)
        if (strcmp(json_key_at(versions, i), steps) != 0 &&
            plugin_has_changed(session, part, json_key_at(versions, i)))
            return true;
    char *plugin = format_string("%.*s", (int)strcspn(name, "/"), name);
    const struct json recorded = json_get(versions, plugin);
    const char *current = version_of(session, plugin);
    free(plugin);
    return current && recorded.node && strcmp(current, json_text(recorded)) != 0;
}

/* A part made with other versions of plugins is kept separate, since a rollback would use it
 * again. */
static bool is_current_part(const struct merger *merger, struct json part) {
    const struct json versions = json_get(part, "plugins");
    bool own = is_of_device(part, merger->device);
    for (size_t i = 0; i < json_count(versions); i++)
        own &= !plugin_has_changed(merger->session, part, json_key_at(versions, i));
    return own;
}

void profile_find_barred(const struct session *session, opdock_device *device, struct json root,
                         struct class_cases *classes, size_t count) {
    const struct json parts = json_get(root, "devices");
    for (size_t p = 0; p < json_count(parts); p++) {
        const struct json part = json_at(parts, p);
        const struct json routes = json_get(part, "routes");
        for (size_t r = 0; r < json_count(routes) && is_of_device(part, device); r++) {
            const struct json wrong = json_get(json_at(routes, r), "wrong");
            const char *case_text = json_field(json_at(routes, r), "case");
            char *name =
                json_count(wrong) ? class_name_of(session->context, device, case_text) : NULL;
            for (struct class_cases *group = classes; name && group < classes + count; group++)
                for (size_t i = 0; i < json_count(wrong) && !strcmp(group->class_name, name); i++)
                    if (!plugin_has_changed(session, part, json_key_at(wrong, i)))
                        barred_add(&group->barred, wrong, i);
            free(name);
        }
    }
}

static void add_plugin_of(struct string_list *plugins, const char *impl) {
    char *plugin = format_string("%.*s", (int)strcspn(impl, "/"), impl);
    if (strcmp(impl, steps) != 0 && !string_list_contains(plugins, plugin))
        string_list_add(plugins, plugin);
    free(plugin);
}

static void add_versions(opdock_text *yaml, const struct merger *merger, struct json old) {
    struct string_list plugins = {0};
    bool begun = false;
    for (size_t i = 0; i < json_count(old); i++)
        string_list_add(&plugins, json_key_at(old, i));
    for (size_t f = 0; f < merger->count; f++) {
        const struct json order = json_get(merger->new_routes[f], "order");
        const struct json wrong = json_get(merger->new_routes[f], "wrong");
        for (size_t i = 0; i < json_count(order); i++)
            add_plugin_of(&plugins, json_text(json_at(order, i)));
        for (size_t i = 0; i < json_count(wrong); i++)
            add_plugin_of(&plugins, json_key_at(wrong, i));
    }
    for (size_t i = 0; i < plugins.count; i++) {
        const char *name = plugins.items[i];
        const char *version = version_of(merger->session, name);
        yaml_add_pair(yaml, "    plugins: {", &begun, name,
                      version ? version : json_field(old, name), yaml_add_quoted);
    }
    opdock_text_add(yaml, "%s", begun ? "}\n" : "");
    string_list_free(&plugins);
}

static int by_case(const void *a, const void *b) {
    return strverscmp(json_field(((const struct route *)a)->json, "case"),
                      json_field(((const struct route *)b)->json, "case"));
}

/* `old` has no node if the file has no part for this device yet. */
static void add_merged_part(opdock_text *yaml, const struct merger *merger, struct json old) {
    const opdock_device_info *info = opdock_device_describe(merger->device);
    const struct json earlier = json_get(old, "routes");
    struct route *routes = must(calloc(merger->count + json_count(earlier) + 1, sizeof *routes));
    size_t count = 0;
    for (size_t i = 0; i < merger->count + json_count(earlier); i++) {
        const bool is_new = i < merger->count;
        const struct json route =
            is_new ? merger->new_routes[i] : json_at(earlier, i - merger->count);
        char *name =
            class_name_of(merger->session->context, merger->device, json_field(route, "case"));
        struct route *newer = NULL;
        for (size_t f = 0; !is_new && name && f < merger->count; f++)
            if (routes[f].class_name && strcmp(routes[f].class_name, name) == 0)
                newer = &routes[f];
        if (newer)
            free(name);
        else
            routes[count++] = (struct route){.json = route, .class_name = name};
        barred_add_all(newer ? &newer->barred : &routes[count - 1].barred, route);
    }
    qsort(routes, count, sizeof *routes, by_case);
    yaml_add_heading(yaml, info->kind, info->model);
    add_versions(yaml, merger, json_get(old, "plugins"));
    opdock_text_add(yaml, "    routes:\n");
    for (size_t i = 0; i < count; i++)
        yaml_add_route(yaml, &routes[i]);
    free(routes);
}

/* In the library a later part overrides an earlier one, so new routes go into the last that
 * fits. */
static char *merge_parts(const struct merger *merger, struct json parts) {
    opdock_text yaml = {0};
    struct json own = {0};
    opdock_text_add(&yaml, "# Written by `opdock tune`, which keeps edits but not comments.\n"
                           "profile: 1\ndevices:\n");
    for (size_t i = 0; i < json_count(parts); i++)
        own = is_current_part(merger, json_at(parts, i)) ? json_at(parts, i) : own;
    for (size_t i = 0; i < json_count(parts); i++) {
        if (json_at(parts, i).node == own.node)
            add_merged_part(&yaml, merger, own);
        else
            yaml_add_part(&yaml, json_at(parts, i));
    }
    if (!own.node)
        add_merged_part(&yaml, merger, own);
    return must(opdock_text_take(&yaml));
}

char *profile_merge(const struct session *session, opdock_device *device, struct json root,
                    const struct string_list *new_routes) {
    struct merger merger = {session, device, NULL, new_routes->count};
    merger.new_routes = must(calloc(merger.count + 1, sizeof *merger.new_routes));
    for (size_t i = 0; i < merger.count; i++)
        merger.new_routes[i] = json_parse(new_routes->items[i]);
    char *text = merge_parts(&merger, json_get(root, "devices"));
    for (size_t i = 0; i < merger.count; i++)
        json_free(merger.new_routes[i]);
    free(merger.new_routes);
    return text;
}
