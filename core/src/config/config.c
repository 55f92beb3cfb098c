/* Reads the config file and $OPDOCK_FLAGS. */
#include "config/config.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CONFIG_FORMAT = 1, MAX_PROFILES = 256 };
enum { DEFAULT_PROBE_SECONDS = 30, MAX_PROBE_SECONDS = 3600 };

opdock_status config_path(const struct config *config, const struct node *entry,
                          const char **path) {
    const char *folder = config->folder;
    *path = entry->text;
    if (**path == '/')
        return OPDOCK_OK;
    if (!folder)
        return FAIL_AT(entry, "\"%s\" is relative, and the config lies in no folder", *path);
    *path = arena_format(config->arena, "%s/%s", folder, *path);
    return *path ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

static opdock_status find_folder(struct config *config, const char *given) {
    char path[PATH_MAX];
    if (!realpath(given, path)) /* a pipe has no folder */
        return errno == ENOMEM ? OUT_OF_MEMORY() : OPDOCK_OK;
    const int length = (int)(strrchr(path, '/') - path);
    config->folder = arena_format(config->arena, "%.*s", length, path);
    return config->folder ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

static opdock_status read_probe(const struct node *plugins, struct config *config) {
    const struct node *limit = NULL;
    double seconds = DEFAULT_PROBE_SECONDS;
    bool wanted = false;
    TRY(node_get_bool(plugins, "probe", &wanted));
    TRY(node_get(plugins, "probe_seconds", NODE_TEXT, &limit));
    if (limit &&
        !(parse_real(limit->text, &seconds) && seconds > 0 && seconds <= MAX_PROBE_SECONDS))
        return FAIL_AT(limit, "probe_seconds must be above 0 and at most %d, not \"%s\"",
                       MAX_PROBE_SECONDS, limit->text);
    config->probe_seconds = wanted ? seconds : 0;
    return OPDOCK_OK;
}

static opdock_status read_plugins(const struct node *root, struct config *config) {
    static const char *const keys[] = {"paths", "require", "deny", "probe", "probe_seconds", NULL};
    const struct node *plugins = NULL;
    TRY(node_get(root, "plugins", NODE_MAP, &plugins));
    TRY(node_known_keys(plugins, keys));
    TRY(node_get_list(plugins, "paths", NODE_TEXT, &config->paths));
    TRY(node_get_list(plugins, "require", NODE_TEXT, &config->require));
    TRY(node_get_list(plugins, "deny", NODE_TEXT, &config->deny));
    return read_probe(plugins, config);
}

static opdock_status read_fallback(const struct node *root, struct config *config) {
    static const char *const fallbacks[] = {"none", "host", NULL};
    const struct node *value = NULL;
    TRY(node_get(root, "fallback", NODE_TEXT, &value));
    if (value && string_index(fallbacks, value->text) < 0)
        return FAIL_AT(value, "fallback \"%s\" is unknown; write \"none\" or \"host\"",
                       value->text);
    config->fallback = value && strcmp(value->text, "host") == 0 ? value : NULL;
    return OPDOCK_OK;
}

/* A missing profile is only a warning, since `opdock tune` may be about to write it. */
static opdock_status read_profiles(struct config *config, const struct node *root) {
    struct nodes entries = {0};
    TRY(node_get_list(root, "profile", NODE_TEXT, &entries));
    if (entries.count > MAX_PROFILES)
        return FAIL_AT(entries.items[0], "more than %d profiles", MAX_PROFILES);
    for (size_t i = 0; i < entries.count; i++) {
        const char *path = NULL;
        TRY(config_path(config, entries.items[i], &path));
        opdock_status status =
            access(path, F_OK) != 0 && errno == ENOENT
                ? FAIL((opdock_status)OPDOCK_ERROR_UNSUPPORTED, "%s: the profile %s does not exist",
                       entries.items[i]->where, path)
                : profiles_read(config->arena, path, &config->profiles);
        TRY(status == OPDOCK_ERROR_UNSUPPORTED ? warn(config->log) : status);
    }
    return OPDOCK_OK;
}

opdock_status config_read_file(struct config *config, const char *given) {
    static const char *const keys[] = {"config",      "plugins", "device", "fallback",
                                       "environment", "profile", "record", "trace",
                                       "flags",       "rules",   NULL};
    const struct node *root = NULL;
    const struct node *value = NULL;
    TRY(document_read(config->arena, given, &root));
    TRY(node_expect(root, NODE_MAP, "a config"));

    int64_t format = CONFIG_FORMAT;
    TRY(node_get(root, "config", NODE_TEXT, &value));
    if (value && (!parse_integer(value->text, &format) || format != CONFIG_FORMAT))
        return FAIL_AT(value, "config format \"%s\" is unknown; this opdock reads %d", value->text,
                       CONFIG_FORMAT);
    TRY(node_known_keys(root, keys));
    TRY(find_folder(config, given));
    TRY(read_plugins(root, config));
    TRY(node_get_list(root, "device", NODE_TEXT, &config->devices));
    TRY(read_fallback(root, config));
    TRY(node_get_bool(root, "environment", &config->environment));
    TRY(node_get(root, "trace", NODE_TEXT, &config->trace));
    TRY(rules_read(config->arena, config->log, root, NULL, &config->rules));
    TRY(read_profiles(config, root));
    return node_get(root, "record", NODE_TEXT, &config->record);
}

opdock_status config_read_environment(struct config *config) {
    const char *flags = config->environment ? secure_getenv("OPDOCK_FLAGS") : NULL;
    if (!flags)
        return OPDOCK_OK;
    struct rule *rule = arena_array(config->arena, 1, sizeof *rule);
    if (!rule)
        return OPDOCK_ERROR_MEMORY;
    APPEND(config->rules, rule);
    return settings_parse(config->arena, flags, "environment", "OPDOCK_FLAGS", &rule->settings);
}
