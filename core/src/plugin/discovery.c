/* Finds manifests along the search path, and decides which one owns each plugin name. */
#include "plugin/plugin.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

static bool lies_in(const char *path, const char *folder) {
    return has_name_prefix(path, folder, '/') && path + strlen(folder) == strrchr(path, '/');
}

/* Vendors install into the same folder, and may start from a copy of one of opdock's manifests. */
bool plugin_is_shipped(const struct registry *registry, const struct plugin *plugin) {
    static const char *const names[] = {OPDOCK_SHIPPED_PLUGINS, NULL};
    return string_index(names, plugin->name) >= 0 && registry->own_folder &&
           lies_in(plugin->path, registry->own_folder) &&
           lies_in(plugin->library, registry->own_folder) &&
           strcmp(plugin->version, OPDOCK_VERSION) == 0;
}

static opdock_status read_unless_denied(struct registry *registry, struct plugin *plugin) {
    const opdock_status status = manifest_read(registry, plugin);
    if (!plugin->name || status == OPDOCK_ERROR_MEMORY)
        return status;
    const opdock_status admitted = config_admits(registry->config, plugin);
    plugin->denied = admitted != OPDOCK_OK;
    return plugin->denied ? admitted : status;
}

static bool are_same_kinds(struct nodes a, struct nodes b) {
    bool same = a.count == b.count;
    for (size_t i = 0; i < a.count && same; i++)
        same = nodes_contain(b, a.items[i]->text) && nodes_contain(a, b.items[i]->text);
    return same;
}

/* The context already relies on the plugin's name and device kinds, so those must not change. */
opdock_status plugin_refresh(struct registry *registry, struct plugin *plugin) {
    if (file_stamp_at(plugin->path) == plugin->stamp)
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

static bool share_a_folder(const char *a, const char *b) {
    const size_t length = (size_t)(strrchr(a, '/') - a) + 1;
    return strncmp(a, b, length) == 0 && !strchr(b + length, '/');
}

/* The first folder wins, and within it the highest version. A manifest that this opdock cannot use
 * shadows no other. */
static opdock_status read_and_claim_name(struct registry *registry, struct plugin *plugin) {
    TRY(read_unless_denied(registry, plugin));
    const struct plugin *owner = plugin_find(registry, plugin->name);
    if (!owner || (share_a_folder(plugin->path, owner->path) &&
                   version_compare(plugin->version, owner->version) > 0))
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

/* Puts the folder first in `seen`, unless it cannot be read. */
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
    folder->next = *seen;
    *seen = folder;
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

static opdock_status search_named_folders(struct registry *registry, struct folder **seen) {
    struct arena *arena = registry->arena;
    const struct config *config = registry->config;
    for (size_t i = 0; i < config->paths.count; i++) {
        const char *path = NULL;
        TRY(config_path(config, config->paths.items[i], &path));
        TRY(search(registry, path, seen));
    }
    /* An empty entry does not mean the working directory, as it does in $PATH. */
    const char *rest = config->environment ? secure_getenv("OPDOCK_PLUGIN_PATH") : NULL;
    while (rest && *rest) {
        int length = (int)strcspn(rest, ":");
        if (length)
            TRY(search(registry, arena_format(arena, "%.*s", length, rest), seen));
        rest += length ? length : 1;
    }
    return OPDOCK_OK;
}

opdock_status plugins_discover(struct registry *registry) {
    static const char *const system_folders[] = {
        "/etc/opdock/plugins", "/usr/local/lib/opdock/plugins", "/usr/lib/opdock/plugins"};
    struct folder *seen = NULL;
    TRY(search_named_folders(registry, &seen));
    if (own_path[0]) {
        const struct folder *before = seen;
        TRY(search(registry, installed_path(registry->arena, "plugins"), &seen));
        registry->own_folder = seen == before ? NULL : seen->path;
    }
    for (size_t i = 0; i < COUNT(system_folders); i++)
        if (access(system_folders[i], F_OK) == 0 || errno != ENOENT)
            TRY(search(registry, system_folders[i], &seen));
    EACH (struct plugin, plugin, registry->plugins) {
        if (plugin->state != PLUGIN_PENDING || plugin->owns_name)
            continue;
        set_message("shadowed by %s", plugin_find(registry, plugin->name)->path);
        TRY(plugin_set_aside(registry, plugin, OPDOCK_ERROR_UNSUPPORTED));
    }
    return OPDOCK_OK;
}
