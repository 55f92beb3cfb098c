/* Finds manifests along the search path, and decides which one owns each plugin name. */
#include "plugin/plugin.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

struct folder {
    struct folder *next;
    const char *path;
};

static char own_path[PATH_MAX];

/* Runs at load time, since the library's path may be relative to the working directory then. */
__attribute__((constructor)) static void find_own_path(void) {
    Dl_info info;
    if (!dladdr(own_path, &info) || !realpath(info.dli_fname, own_path))
        own_path[0] = '\0';
}

const char *installed_path(struct arena *arena, const char *name) {
    const char *slash = strrchr(own_path, '/');
    return arena_format(arena, "%.*s/opdock/%s", slash ? (int)(slash - own_path) : 0, own_path,
                        name);
}

static const struct node *find_deny_entry(const struct registry *registry,
                                          const struct plugin *plugin) {
    for (size_t i = 0; i < registry->config->deny.count; i++) {
        const struct node *entry = registry->config->deny.items[i];
        const char *at = strchr(entry->text, '@');
        if (has_name_prefix(entry->text, plugin->name, '@') &&
            (!at || (plugin->version && strcmp(at + 1, plugin->version) == 0)))
            return entry;
    }
    return NULL;
}

static opdock_status read_unless_denied(struct registry *registry, struct plugin *plugin) {
    opdock_status status = manifest_read(registry, plugin);
    const struct node *denied = plugin->name ? find_deny_entry(registry, plugin) : NULL;
    plugin->denied = denied != NULL;
    if (denied && status != OPDOCK_ERROR_MEMORY)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "denied at %s", denied->where);
    return status;
}

static bool are_same_kinds(struct nodes a, struct nodes b) {
    bool same = a.count == b.count;
    for (size_t i = 0; i < a.count && same; i++)
        same = nodes_contain(b, a.items[i]->text) && nodes_contain(a, b.items[i]->text);
    return same;
}

/* The context already relies on the plugin's name and device kinds, so those must not change. */
opdock_status plugin_refresh(struct registry *registry, struct plugin *plugin) {
    if (!file_has_changed(plugin->path, plugin->stamp))
        return OPDOCK_OK;
    struct plugin fresh = {.next = plugin->next,
                           .next_in_bucket = plugin->next_in_bucket,
                           .owns_name = plugin->owns_name,
                           .path = plugin->path};
    TRY(read_unless_denied(registry, &fresh));
    if (strcmp(fresh.name, plugin->name) != 0 || !are_same_kinds(fresh.devices, plugin->devices) ||
        !are_same_kinds(fresh.provides, plugin->provides))
        return FAIL(OPDOCK_ERROR_PLUGIN,
                    "%s: its name or kinds changed after this context opened; open a new one",
                    plugin->path);
    *plugin = fresh;
    return OPDOCK_OK;
}

/* A manifest that this opdock cannot use does not shadow one later in the search path. */
static opdock_status read_and_claim_name(struct registry *registry, struct plugin *plugin) {
    TRY(read_unless_denied(registry, plugin));
    const struct plugin *first = plugin_find(registry, plugin->name);
    if (first)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "shadowed by %s", first->path);
    plugin_claim_name(registry, plugin);
    return OPDOCK_OK;
}

opdock_status plugin_add(struct registry *registry, const char *path) {
    struct plugin *plugin = arena_array(registry->arena, 1, sizeof *plugin);
    const char *file = strrchr(path, '/') + 1;
    const char *stem = arena_format(registry->arena, "%.*s", (int)strcspn(file, "."), file);
    if (!plugin || !stem)
        return OPDOCK_ERROR_MEMORY;
    plugin->path = path;
    log_line(registry->log, LOG_DEBUG, "reading %s", path);
    opdock_status status = read_and_claim_name(registry, plugin);
    if (!plugin->name)
        plugin->name = stem;
    *registry->plugins_end = plugin;
    registry->plugins_end = &plugin->next;
    return status == OPDOCK_OK ? status : plugin_set_aside(registry, plugin, status);
}

static int is_manifest(const struct dirent *entry) {
    const char *suffix = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && suffix &&
           (strcmp(suffix, ".yaml") == 0 || strcmp(suffix, ".yml") == 0);
}

static int compare_names(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static opdock_status search(struct registry *registry, const char *given, struct folder **seen) {
    struct folder *folder = arena_array(registry->arena, 1, sizeof *folder);
    if (!given || !folder)
        return OPDOCK_ERROR_MEMORY;
    char path[PATH_MAX];
    struct dirent **entries = NULL;
    int count = realpath(given, path) ? scandir(path, &entries, is_manifest, compare_names) : -1;
    if (count < 0 && errno == ENOMEM)
        return OUT_OF_MEMORY();
    if (count < 0) {
        set_message("plugin folder %s: %s", given, strerror(errno));
        return warn(registry->log);
    }
    bool repeated = false;
    EACH (const struct folder, earlier, *seen)
        repeated |= strcmp(earlier->path, path) == 0;
    folder->path = arena_format(registry->arena, "%s", path);
    opdock_status status = folder->path ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
    APPEND(*seen, folder);
    for (int i = 0; i < count; i++) {
        if (status == OPDOCK_OK && !repeated) {
            const char *file = arena_format(registry->arena, "%s/%s", path, entries[i]->d_name);
            status = file ? plugin_add(registry, file) : OPDOCK_ERROR_MEMORY;
        }
        free(entries[i]);
    }
    free(entries);
    return status;
}

opdock_status plugins_discover(struct registry *registry) {
    struct arena *arena = registry->arena;
    const struct config *config = registry->config;
    struct folder *seen = NULL;
    for (size_t i = 0; i < config->paths.count; i++) {
        const char *path = NULL;
        TRY(config_path(config, config->paths.items[i], &path));
        TRY(search(registry, path, &seen));
    }
    /* An empty entry does not mean the working directory, as it does in $PATH. */
    const char *rest = config->environment ? secure_getenv("OPDOCK_PLUGIN_PATH") : NULL;
    while (rest && *rest) {
        int length = (int)strcspn(rest, ":");
        if (length)
            TRY(search(registry, arena_format(arena, "%.*s", length, rest), &seen));
        rest += length ? length : 1;
    }
    return own_path[0] ? search(registry, installed_path(arena, "plugins"), &seen) : OPDOCK_OK;
}
