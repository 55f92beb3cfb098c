/* Matches the names in a config, PLUGIN[/IMPLEMENTATION][@VERSION], against what is installed. */
#include "plugin/plugin.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

struct selector selector_parse(const char *text) {
    const char *at = strchr(text, '@');
    struct selector selector = {.version = at ? at + 1 : NULL};
    const int length = (int)strcspn(text, "/@");
    selector.has_impl = text[length] == '/';
    snprintf(selector.plugin, sizeof selector.plugin, "%.*s", length, text);
    if (selector.has_impl)
        snprintf(selector.impl, sizeof selector.impl, "%.*s", (int)strcspn(text + length + 1, "@"),
                 text + length + 1);
    return selector;
}

/* A version may itself hold a character that means something in a pattern. */
static bool matches(const char *pattern, const char *text) {
    return strcmp(pattern, text) == 0 || fnmatch(pattern, text, 0) == 0;
}

bool selects_name(const struct selector *selector, const struct plugin *plugin) {
    return plugin->reserved ? strcmp(selector->plugin, plugin->name) == 0
                            : matches(selector->plugin, plugin->name);
}

bool selects_plugin(const struct selector *selector, const struct plugin *plugin) {
    return selects_name(selector, plugin) &&
           (!selector->version || (plugin->version && matches(selector->version, plugin->version)));
}

bool selects_member(const struct selector *selector, const char *name) {
    return !selector->has_impl || matches(selector->impl, name);
}

bool selects_impl(const char *text, const struct impl *impl) {
    const struct selector selector = selector_parse(text);
    return selects_plugin(&selector, impl->plugin) &&
           selects_member(&selector, strchr(impl->name, '/') + 1);
}
