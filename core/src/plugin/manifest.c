/* Reads one manifest. OPDOCK_ERROR_UNSUPPORTED means that it was written for another opdock. */
#include "plugin/plugin.h"

#include <stdlib.h>
#include <string.h>

enum { MANIFEST_FORMAT = 1 };

static opdock_status get_required(const struct node *root, const char *key,
                                  const struct node **value) {
    TRY(node_get(root, key, NODE_TEXT, value));
    return *value ? OPDOCK_OK : FAIL_AT(root, "the manifest lacks \"%s\"", key);
}

static opdock_status check_name(const struct node *name) {
    if (is_name(name->text))
        return OPDOCK_OK;
    return FAIL_AT(name, "the name \"%s\" may hold only letters, digits, '_' and '-'", name->text);
}

static opdock_status read_identity(const struct registry *registry, const struct node *root,
                                   struct plugin *plugin) {
    const struct node *value = NULL;
    TRY(get_required(root, "name", &value));
    TRY(check_name(value));
    if (name_is_reserved(registry, value->text))
        return FAIL_AT(value, "the name \"%s\" is reserved", value->text);
    plugin->name = value->text;

    int64_t format = 0;
    TRY(get_required(root, "manifest", &value));
    if (!parse_integer(value->text, &format) || format < 1)
        return FAIL_AT(value, "manifest must be a format number, not \"%s\"", value->text);
    if (format > MANIFEST_FORMAT)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s: manifest format %s is newer than this opdock",
                    value->where, value->text);

    TRY(get_required(root, "version", &value));
    plugin->version = value->text;
    TRY(node_get(root, "vendor", NODE_TEXT, &value));
    plugin->vendor = value ? value->text : NULL;
    return OPDOCK_OK;
}

static opdock_status read_abi(const struct node *root, const struct plugin *plugin) {
    const struct node *abi = NULL;
    TRY(get_required(root, "abi", &abi));
    char *end = NULL;
    long major = strtol(abi->text, &end, 10);
    if (end == abi->text || (*end && (*end != '.' || end[1 + strspn(end + 1, "0123456789")])))
        return FAIL_AT(abi, "abi must be MAJOR.MINOR, not \"%s\"", abi->text);
    if (major != OPDOCK_ABI_MAJOR)
        return FAIL_AT(abi, "plugin \"%s\" needs ABI %s, and this opdock has %d.%d", plugin->name,
                       abi->text, OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR);
    return OPDOCK_OK;
}

static opdock_status read_library(struct registry *registry, const struct node *root,
                                  struct plugin *plugin) {
    const struct node *library = NULL;
    TRY(get_required(root, "library", &library));
    int folder = library->text[0] == '/' ? 0 : (int)(strrchr(plugin->path, '/') - plugin->path) + 1;
    plugin->library = arena_format(registry->arena, "%.*s%s", folder, plugin->path, library->text);
    return plugin->library ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

static opdock_status read_kinds(const struct node *root, const char *key, struct nodes *kinds) {
    TRY(node_get_list(root, key, NODE_TEXT, kinds));
    for (size_t i = 0; i < kinds->count; i++)
        TRY(check_name(kinds->items[i]));
    return OPDOCK_OK;
}

static opdock_status read_requires(const struct node *root, struct plugin *plugin) {
    static const char *const keys[] = {"arch", "cpu", "libraries", NULL};
    const struct node *needs = NULL;
    TRY(node_get(root, "requires", NODE_MAP, &needs));
    if (node_known_keys(needs, keys) != OPDOCK_OK)
        return OPDOCK_ERROR_UNSUPPORTED;
    TRY(node_get_list(needs, "arch", NODE_TEXT, &plugin->archs));
    TRY(node_get_list(needs, "cpu", NODE_TEXT, &plugin->cpu_features));
    return node_get_list(needs, "libraries", NODE_TEXT, &plugin->libraries);
}

opdock_status manifest_read(struct registry *registry, struct plugin *plugin) {
    static const char *const keys[] = {"manifest", "name",  "version",  "vendor",
                                       "library",  "abi",   "devices",  "provides",
                                       "flags",    "rules", "requires", NULL};
    const struct node *root = NULL;
    struct stat file;
    TRY(file_check(plugin->path, &file));
    plugin->stamp = file_stamp(&file);
    TRY(document_read(registry->arena, plugin->path, &root));
    TRY(node_expect(root, NODE_MAP, "a manifest"));
    for (size_t i = 0; i < root->count; i += 2)
        if (node_known_key(root->items[i], keys) != OPDOCK_OK)
            TRY(warn(registry->log));
    TRY(read_identity(registry, root, plugin));
    TRY(read_kinds(root, "devices", &plugin->devices));
    TRY(read_kinds(root, "provides", &plugin->provides));
    if (!plugin->provides.items)
        plugin->provides = plugin->devices;
    TRY(read_abi(root, plugin));
    TRY(read_library(registry, root, plugin));
    TRY(read_requires(root, plugin));
    return rules_read(registry->arena, registry->log, root, plugin->name, &plugin->rules);
}
