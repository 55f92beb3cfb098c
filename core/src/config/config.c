/* Reads the config file and $OPDOCK_FLAGS. */
#include "config/config.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CONFIG_FORMAT = 1, MAX_PROFILES = 256 };
enum { MAX_PROBE_SECONDS = 3600 };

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
    bool wanted = true;
    TRY(node_get_bool(plugins, "probe", &wanted));
    TRY(node_get_bool(plugins, "probe", &config->probe_always));
    TRY(node_get(plugins, "probe_seconds", NODE_TEXT, &limit));
    if (limit &&
        !(parse_real(limit->text, &seconds) && seconds > 0 && seconds <= MAX_PROBE_SECONDS))
        return FAIL_AT(limit, "probe_seconds must be above 0 and at most %d, not \"%s\"",
                       MAX_PROBE_SECONDS, limit->text);
    config->probe_seconds = wanted ? seconds : 0;
    return OPDOCK_OK;
}

/* Elsewhere a key with no value is the same as no key. Here that would let everything load. */
static opdock_status read_allow(const struct node *plugins, struct config *config) {
    TRY(node_get_list(plugins, "allow", NODE_TEXT, &config->allow));
    for (size_t i = 0; plugins && i < plugins->count; i += 2) {
        const struct node *key = plugins->items[i];
        if (strcmp(key->text, "allow") != 0)
            continue;
        if (!config->allow.items)
            return FAIL_AT(key, "%s", "allow has no value; name the plugins, or remove the key");
        config->allow_where = key->where;
    }
    return OPDOCK_OK;
}

static opdock_status read_sums(const struct node *map, const struct node *key, struct nodes *sums) {
    if (strcspn(key->text, "./") < strcspn(key->text, "@"))
        return FAIL_AT(key, "sha256 takes PLUGIN or PLUGIN@VERSION, not \"%s\"", key->text);
    TRY(node_get_list(map, key->text, NODE_TEXT, sums));
    if (!sums->count)
        return FAIL_AT(key, "\"%s\" has no sha256", key->text);
    for (size_t i = 0; i < sums->count; i++) {
        const char *text = sums->items[i]->text;
        if (strspn(text, "0123456789abcdefABCDEF") != SHA256_DIGITS || text[SHA256_DIGITS])
            return FAIL_AT(sums->items[i], "a sha256 is %d hexadecimal digits, not \"%s\"",
                           SHA256_DIGITS, text);
    }
    return OPDOCK_OK;
}

static opdock_status read_sha256(const struct node *plugins, struct config *config) {
    const struct node *map = NULL;
    TRY(node_get(plugins, "sha256", NODE_MAP, &map));
    if (!map)
        return OPDOCK_OK;
    const size_t count = map->count / 2;
    const struct node **names = arena_array(config->arena, count, sizeof(void *));
    config->sums = arena_array(config->arena, count, sizeof *config->sums);
    if (!names || !config->sums)
        return OPDOCK_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        names[i] = map->items[2 * i];
        TRY(read_sums(map, names[i], &config->sums[i]));
    }
    config->pinned = (struct nodes){names, count};
    return OPDOCK_OK;
}

static opdock_status read_plugins(const struct node *root, struct config *config) {
    static const char *const keys[] = {"paths",  "require", "allow",         "deny",
                                       "sha256", "probe",   "probe_seconds", NULL};
    const struct node *plugins = NULL;
    TRY(node_get(root, "plugins", NODE_MAP, &plugins));
    TRY(node_known_keys(plugins, keys));
    TRY(node_get_list(plugins, "paths", NODE_TEXT, &config->paths));
    TRY(node_get_list(plugins, "require", NODE_TEXT, &config->require));
    TRY(node_get_list(plugins, "deny", NODE_TEXT, &config->deny));
    TRY(read_allow(plugins, config));
    TRY(read_sha256(plugins, config));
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
    struct stat file;
    TRY(file_check_writers(OPDOCK_ERROR_CONFIG, given, &file));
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
