/* Merges findings into a profile's file. The library reads it, and so is its only judge. */
#include "tune/tune.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Writing YAML ---- */

static void add_quoted(opdock_text *yaml, const char *text) {
    opdock_text quoted = {0};
    opdock_json_string(&quoted, NULL, text);
    char *bytes = must(opdock_text_take(&quoted));
    opdock_text_add(yaml, "%s", bytes);
    free(bytes);
}

static void add_word(opdock_text *yaml, const char *text) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789_./-";
    if (*text && *text != '-' && !text[strspn(text, plain)] && strcmp(text, "null") != 0)
        opdock_text_add(yaml, "%s", text);
    else
        add_quoted(yaml, text);
}

/* With a point, or other readers of YAML would take it for text. */
static void add_seconds(opdock_text *yaml, const char *text) {
    opdock_text_add(yaml, "%.3e", strtod(text, NULL));
}

typedef void value_writer(opdock_text *yaml, const char *text);

/* Writes a member of a map on one line; `*begun` says whether that has been opened. */
static void add_pair(opdock_text *yaml, const char *opening, bool *begun, const char *key,
                     const char *value, value_writer *add_value) {
    opdock_text_add(yaml, "%s", *begun ? ", " : opening);
    *begun = true;
    add_word(yaml, key);
    opdock_text_add(yaml, ": ");
    add_value(yaml, value);
}

static void add_map(opdock_text *yaml, const char *opening, struct json map,
                    value_writer *add_value) {
    bool begun = false;
    for (size_t i = 0; i < json_count(map); i++)
        add_pair(yaml, opening, &begun, json_key_at(map, i), json_text(json_at(map, i)), add_value);
    opdock_text_add(yaml, "%s", begun ? "}\n" : "");
}

/* ---- Bars ---- */

const char *bars_problem(const struct bars *bars, const char *impl) {
    for (size_t i = 0; i < bars->impls.count; i++)
        if (strcmp(bars->impls.items[i], impl) == 0)
            return bars->problems.items[i];
    return NULL;
}

static void bars_add(struct bars *bars, struct json wrong, size_t index) {
    if (bars_problem(bars, json_key_at(wrong, index)))
        return;
    words_add(&bars->impls, json_key_at(wrong, index));
    words_add(&bars->problems, json_text(json_at(wrong, index)));
}

static void bars_add_all(struct bars *bars, struct json route) {
    const struct json wrong = json_get(route, "wrong");
    for (size_t i = 0; i < json_count(wrong); i++)
        bars_add(bars, wrong, i);
}

void bars_free(struct bars *bars) {
    words_free(&bars->impls);
    words_free(&bars->problems);
}

/* ---- Writing routes ---- */

/* A route to write, with its own bars and those of the routes that it replaces. */
struct route {
    struct json now;
    struct bars bars;
    char *class_name;
};

/* Frees what the route owns. */
static void add_route(opdock_text *yaml, struct route *route) {
    const struct json order = json_get(route->now, "order");
    opdock_text_add(yaml, "      - case: ");
    add_quoted(yaml, json_field(route->now, "case"));
    opdock_text_add(yaml, "\n        order: [");
    for (size_t i = 0; i < json_count(order); i++) {
        opdock_text_add(yaml, "%s", i ? ", " : "");
        add_word(yaml, json_text(json_at(order, i)));
    }
    opdock_text_add(yaml, "]\n");
    add_map(yaml, "        seconds: {", json_get(route->now, "seconds"), add_seconds);
    add_map(yaml, "        flags: {", json_get(route->now, "flags"), add_word);
    bool begun = false;
    for (size_t i = 0; i < route->bars.impls.count; i++)
        add_pair(yaml, "        wrong: {", &begun, route->bars.impls.items[i],
                 route->bars.problems.items[i], add_quoted);
    opdock_text_add(yaml, "%s", begun ? "}\n" : "");
    bars_free(&route->bars);
    free(route->class_name);
}

static void add_heading(opdock_text *yaml, const char *kind, const char *model) {
    opdock_text_add(yaml, "  - kind: ");
    add_word(yaml, kind);
    opdock_text_add(yaml, "\n    model: ");
    add_quoted(yaml, model);
    opdock_text_add(yaml, "\n");
}

static void add_other_part(opdock_text *yaml, struct json part) {
    const struct json routes = json_get(part, "routes");
    add_heading(yaml, json_field(part, "kind"), json_field(part, "model"));
    add_map(yaml, "    plugins: {", json_get(part, "plugins"), add_quoted);
    opdock_text_add(yaml, "    routes:%s\n", json_count(routes) ? "" : " []");
    for (size_t i = 0; i < json_count(routes); i++) {
        struct route route = {.now = json_at(routes, i)};
        bars_add_all(&route.bars, route.now);
        add_route(yaml, &route);
    }
}

/* ---- Merging ---- */

struct merger {
    const struct session *session;
    opdock_device *device;
    struct json *findings;
    size_t count;
};

/* Of the plugin that is loaded under that name, or NULL. */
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

/* Whether the part was made with another version of the plugin of "plugin" or "plugin/impl". */
static bool has_changed(const struct session *session, struct json part, const char *name) {
    char *plugin = formatted("%.*s", (int)strcspn(name, "/"), name);
    const struct json then = json_get(json_get(part, "plugins"), plugin);
    const char *now = version_of(session, plugin);
    free(plugin);
    return now && then.node && strcmp(now, json_text(then)) != 0;
}

/* One of another version is kept apart, as a rollback would bring it back into use. */
static bool is_own_part(const struct merger *merger, struct json part) {
    const struct json versions = json_get(part, "plugins");
    bool own = is_of_device(part, merger->device);
    for (size_t i = 0; i < json_count(versions); i++)
        own &= !has_changed(merger->session, part, json_key_at(versions, i));
    return own;
}

void profile_find_bars(const struct session *session, opdock_device *device, struct json root,
                       struct heat *heats, size_t count) {
    const struct json parts = json_get(root, "devices");
    for (size_t p = 0; p < json_count(parts); p++) {
        const struct json part = json_at(parts, p);
        const struct json routes = json_get(part, "routes");
        for (size_t r = 0; r < json_count(routes) && is_of_device(part, device); r++) {
            const struct json wrong = json_get(json_at(routes, r), "wrong");
            const char *spelled = json_field(json_at(routes, r), "case");
            char *name = json_count(wrong) ? class_of_case(session, device, spelled) : NULL;
            for (struct heat *heat = heats; name && heat < heats + count; heat++)
                for (size_t i = 0; i < json_count(wrong) && !strcmp(heat->class_name, name); i++)
                    if (!has_changed(session, part, json_key_at(wrong, i)))
                        bars_add(&heat->bars, wrong, i);
            free(name);
        }
    }
}

static void note_plugin(struct words *plugins, const char *impl) {
    char *plugin = formatted("%.*s", (int)strcspn(impl, "/"), impl);
    if (!words_contain(plugins, plugin))
        words_add(plugins, plugin);
    free(plugin);
}

static void add_versions(opdock_text *yaml, const struct merger *merger, struct json old) {
    struct words plugins = {0};
    bool begun = false;
    for (size_t i = 0; i < json_count(old); i++)
        words_add(&plugins, json_key_at(old, i));
    for (size_t f = 0; f < merger->count; f++) {
        const struct json order = json_get(merger->findings[f], "order");
        const struct json wrong = json_get(merger->findings[f], "wrong");
        for (size_t i = 0; i < json_count(order); i++)
            note_plugin(&plugins, json_text(json_at(order, i)));
        for (size_t i = 0; i < json_count(wrong); i++)
            note_plugin(&plugins, json_key_at(wrong, i));
    }
    for (size_t i = 0; i < plugins.count; i++) {
        const char *name = plugins.items[i];
        const char *version = version_of(merger->session, name);
        add_pair(yaml, "    plugins: {", &begun, name, version ? version : json_field(old, name),
                 add_quoted);
    }
    opdock_text_add(yaml, "%s", begun ? "}\n" : "");
    words_free(&plugins);
}

static int by_case(const void *a, const void *b) {
    return strverscmp(json_field(((const struct route *)a)->now, "case"),
                      json_field(((const struct route *)b)->now, "case"));
}

/* `old` has no node if the file has no part for this device yet. */
static void add_own_part(opdock_text *yaml, const struct merger *merger, struct json old) {
    const opdock_device_info *info = opdock_device_describe(merger->device);
    const struct json earlier = json_get(old, "routes");
    struct route *routes = must(calloc(merger->count + json_count(earlier) + 1, sizeof *routes));
    size_t count = 0;
    for (size_t i = 0; i < merger->count + json_count(earlier); i++) {
        const bool is_new = i < merger->count;
        const struct json route =
            is_new ? merger->findings[i] : json_at(earlier, i - merger->count);
        char *name = class_of_case(merger->session, merger->device, json_field(route, "case"));
        struct route *newer = NULL;
        for (size_t f = 0; !is_new && name && f < merger->count; f++)
            if (routes[f].class_name && strcmp(routes[f].class_name, name) == 0)
                newer = &routes[f];
        if (newer)
            free(name);
        else
            routes[count++] = (struct route){.now = route, .class_name = name};
        bars_add_all(newer ? &newer->bars : &routes[count - 1].bars, route);
    }
    qsort(routes, count, sizeof *routes, by_case);
    add_heading(yaml, info->kind, info->model);
    add_versions(yaml, merger, json_get(old, "plugins"));
    opdock_text_add(yaml, "    routes:\n");
    for (size_t i = 0; i < count; i++)
        add_route(yaml, &routes[i]);
    free(routes);
}

/* The library lets a later part hide an earlier one, so the findings go into the last that fits. */
static char *merged(const struct merger *merger, struct json parts) {
    opdock_text yaml = {0};
    struct json own = {0};
    opdock_text_add(&yaml, "# Written by `opdock tune`, which keeps edits but not comments.\n"
                           "profile: 1\ndevices:\n");
    for (size_t i = 0; i < json_count(parts); i++)
        own = is_own_part(merger, json_at(parts, i)) ? json_at(parts, i) : own;
    for (size_t i = 0; i < json_count(parts); i++) {
        if (json_at(parts, i).node == own.node)
            add_own_part(&yaml, merger, own);
        else
            add_other_part(&yaml, json_at(parts, i));
    }
    if (!own.node)
        add_own_part(&yaml, merger, own);
    return must(opdock_text_take(&yaml));
}

/* ---- The file ---- */

/* What does not exist, or is a pipe or the like, has nothing in it. */
static enum exit_status read_old(const struct destination *to, struct json *root) {
    char *text = NULL;
    if (!to->file || access(to->file, F_OK) != 0)
        return EXIT_DONE;
    if (opdock_profile_read(to->file, &text) != OPDOCK_OK)
        return complain(EXIT_USAGE, "%s; the file is left as it is", opdock_last_error());
    *root = json_parse(text);
    opdock_text_free(text);
    return EXIT_DONE;
}

/* A second profile after the first, as `>>` would put it, would leave neither readable. */
static bool appends_to_profile(const struct destination *to) {
    struct stat file;
    char *own = formatted("/proc/self/fd/%d", to->descriptor);
    char *text = NULL;
    const bool appends = fstat(to->descriptor, &file) == 0 && S_ISREG(file.st_mode) &&
                         opdock_profile_read(own, &text) == OPDOCK_OK && strstr(text, "\"kind\"");
    opdock_text_free(text);
    free(own);
    return appends;
}

enum exit_status profile_read(const struct destination *to, struct json *root) {
    if (appends_to_profile(to))
        return complain(EXIT_USAGE,
                        "%s would be appended to a profile; to merge, name that with -o alone",
                        to->path);
    return read_old(to, root);
}

/* The folder is locked, since the file is replaced: runs on several devices may share one. */
enum exit_status profile_merge(const struct session *session, opdock_device *device,
                               const struct destination *to, const struct words *findings) {
    struct merger merger = {session, device, NULL, findings->count};
    struct json root = {0};
    const int lock = to->file ? open(to->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (lock >= 0)
        flock(lock, LOCK_EX);
    merger.findings = must(calloc(merger.count + 1, sizeof *merger.findings));
    for (size_t i = 0; i < merger.count; i++)
        merger.findings[i] = json_parse(findings->items[i]);
    enum exit_status status = read_old(to, &root);
    if (status == EXIT_DONE) {
        char *text = merged(&merger, json_get(root, "devices"));
        status = file_write_text(to, text);
        free(text);
    }
    for (size_t i = 0; i < merger.count; i++)
        json_free(merger.findings[i]);
    if (lock >= 0)
        close(lock);
    free(merger.findings);
    json_free(root);
    return status;
}
