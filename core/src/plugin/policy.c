/* Decides from the config's `deny`, `allow`, `require` and `sha256` which plugins may load, and
 * which of their implementations may run. */
#include "plugin/plugin.h"

#include <opdock/sdk/text.h>

#include <stdlib.h>
#include <string.h>

/* With a NULL `impl`, only an entry for the whole plugin counts. */
static const struct node *find_denial(const struct config *config, const struct plugin *plugin,
                                      const char *impl) {
    for (size_t i = 0; i < config->deny.count; i++) {
        const struct selector entry = selector_parse(config->deny.items[i]->text);
        if (selects_plugin(&entry, plugin) &&
            (impl ? selects_member(&entry, impl) : !entry.has_impl))
            return config->deny.items[i];
    }
    return NULL;
}

/* With a NULL `impl`, an entry for any one of the plugin's implementations will do. */
static bool is_allowed(const struct config *config, const struct plugin *plugin, const char *impl) {
    for (size_t i = 0; i < config->allow.count; i++) {
        const struct selector entry = selector_parse(config->allow.items[i]->text);
        if ((plugin->version ? selects_plugin : selects_name)(&entry, plugin) &&
            (!impl || selects_member(&entry, impl)))
            return true;
    }
    return !config->allow.items || plugin->reserved;
}

/* If any of the entries names the plugin, one of those must also match its version. */
static opdock_status check_version(const struct plugin *plugin, const char *key,
                                   struct nodes entries) {
    const struct node *first = NULL;
    opdock_text wanted = {0};
    bool matched = false;
    for (size_t i = 0; i < entries.count && !matched && plugin->version; i++) {
        const struct selector entry = selector_parse(entries.items[i]->text);
        matched = selects_plugin(&entry, plugin);
        if (matched || !selects_name(&entry, plugin))
            continue;
        opdock_text_add(&wanted, "%s%s", first ? " or " : "", entry.version);
        first = first ? first : entries.items[i];
    }
    opdock_status status = OPDOCK_OK;
    if (!matched && wanted.failed)
        status = OUT_OF_MEMORY();
    else if (!matched && first)
        status = FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s: its version is %s, and %s at %s wants %s",
                      plugin->path, plugin->version, key, first->where, wanted.bytes);
    free(wanted.bytes);
    return status;
}

opdock_status config_admits(const struct config *config, const struct plugin *plugin) {
    const struct node *denial = find_denial(config, plugin, NULL);
    if (denial)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "denied at %s", denial->where);
    TRY(check_version(plugin, "allow", config->allow));
    if (!is_allowed(config, plugin, NULL))
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "not named by allow at %s", config->allow_where);
    for (size_t i = 0; i < config->require.count; i++)
        TRY(check_version(plugin, "require", (struct nodes){&config->require.items[i], 1}));
    /* Otherwise any file could escape its checksum by claiming another version. */
    return check_version(plugin, "sha256", config->pinned);
}

static bool rules_out(const struct config *config, const struct plugin *plugin, const char *impl) {
    return find_denial(config, plugin, impl) || !is_allowed(config, plugin, impl);
}

bool config_denies_impl(const struct config *config, const struct impl *impl) {
    return rules_out(config, impl->plugin, strchr(impl->name, '/') + 1);
}

bool config_denies(const struct registry *registry, const char *name) {
    struct selector selector = selector_parse(name);
    const char *impl = selector.has_impl ? selector.impl : NULL;
    *strchrnul(selector.plugin, '.') = '\0';
    bool denied = false;
    EACH (const struct plugin, plugin, registry->plugins) {
        if (!(plugin->denied || plugin->owns_name) || !selects_plugin(&selector, plugin))
            continue;
        if (!plugin->denied && !rules_out(registry->config, plugin, impl))
            return false;
        denied = true;
    }
    const struct plugin absent = {.name = selector.plugin,
                                  .version = selector.version,
                                  .reserved = name_is_reserved(registry, selector.plugin)};
    return denied || rules_out(registry->config, &absent, impl);
}
