/* Finds the settings that name nothing on this machine.
 *
 * None is an error, since one config serves many machines and many versions of a plugin. All are
 * listed as inactive. Those that look mistyped also give a warning, as soon as that is known. */
#include "context/context.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_WARNINGS = 256 }; /* beyond this, a setting is only listed */

struct review {
    opdock_context *context;
    opdock_text *json; /* where to list the settings; NULL to warn instead */
    opdock_status status;
    const char *key, *name, *where; /* the setting being checked */
};

PRINTF(3) static void report(struct review *review, bool mistyped, const char *format, ...) {
    char reason[512];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    if (review->json) {
        opdock_json_open(review->json, NULL, '{');
        opdock_json_string(review->json, "setting", review->key);
        opdock_json_string(review->json, "name", review->name);
        opdock_json_string(review->json, "where", review->where);
        opdock_json_string(review->json, "reason", reason);
        opdock_json_close(review->json, '}');
    }
    if (review->json || !mistyped || review->status != OPDOCK_OK)
        return;
    set_message("%s: %s \"%s\" has no effect: %s", review->where, review->key, review->name,
                reason);
    size_t count = 0;
    EACH (const struct warning, warning, review->context->log.warnings)
        if (++count == MAX_WARNINGS || strcmp(warning->text, opdock_last_error()) == 0)
            return;
    review->status = warn(&review->context->log);
}

static void report_with_suggestion(struct review *review, const struct suggestion *suggestion,
                                   const char *reason) {
    report(review, suggestion_is_close(suggestion), "%s%s", reason,
           suggestion_is_close(suggestion) ? suggestion->text : "");
}

/* ---- Plugins, and what belongs to them ---- */

/* Whether the plugin of "a", "a.flag", "a/impl" or "a@1.0" has a manifest. Reports it if not. */
static bool has_manifest(struct review *review) {
    const struct registry *registry = &review->context->registry;
    struct selector selector = selector_parse(review->name);
    const char *stem = selector.plugin;
    *strchrnul(selector.plugin, '.') = '\0';
    if (plugin_find(registry, stem))
        return true;
    struct suggestion suggestion = {.wrong = stem};
    EACH (const struct plugin, plugin, registry->plugins) {
        if (selects_name(&selector, plugin))
            return true;
        suggestion_consider(&suggestion, plugin->name);
    }
    suggestion_consider(&suggestion, registry->builtin.name);
    suggestion_consider(&suggestion, registry->composite.name);
    if (strcmp(stem, registry->builtin.name) == 0)
        report(review, true, "the reference is no plugin, and runs only where it is named");
    else if (!*stem || stem[strspn(stem, NAME_CHARACTERS "*?[]!")])
        report(review, true, "a plugin's name holds only letters, digits, '_' and '-'");
    else
        report_with_suggestion(review, &suggestion, "its plugin is not installed");
    return false;
}

/* Whether the plugin of a flag or an op is loaded. Reports it if not. */
static bool has_loaded_owner(struct review *review) {
    const struct plugin *plugin = plugin_find(&review->context->registry, review->name);
    if (plugin && plugin->state == PLUGIN_LOADED)
        return true;
    if (has_manifest(review))
        report(review, false, "its plugin is not loaded");
    return false;
}

static bool is_denied(struct review *review) {
    const bool denied = config_denies(&review->context->registry, review->name);
    if (denied)
        report(review, false, "denied");
    return denied;
}

/* Whether a manifest has the version. Reports it if not. A different version is no mistake, unless
 * one is a prefix of the other, as 1.4 is of 1.4.0. */
static bool has_version(struct review *review, const struct selector *selector) {
    const char *version = selector->version;
    const char *installed = NULL;
    bool mistyped = false;
    if (selects_plugin(selector, &review->context->registry.composite))
        return true;
    EACH (const struct plugin, plugin, review->context->registry.plugins) {
        if (selects_plugin(selector, plugin))
            return true;
        if (!selects_name(selector, plugin) || !plugin->version)
            continue;
        const bool close = has_name_prefix(plugin->version, version, '.') ||
                           has_name_prefix(version, plugin->version, '.') ||
                           (*version == 'v' && strcmp(version + 1, plugin->version) == 0);
        installed = close || !installed ? plugin->version : installed;
        mistyped |= close;
    }
    if (!*version || strpbrk(version, "<>=~^/, "))
        report(review, true,
               "write PLUGIN@VERSION or PLUGIN/NAME@VERSION, with a whole version or a pattern "
               "such as 1.4.*");
    else if (has_manifest(review) && installed)
        report(review, mistyped, "the version here is %s", installed);
    return false;
}

/* Whether the name is well formed, and matches a manifest. Reports it if not. */
static bool is_installed(struct review *review, const struct selector *selector) {
    if (!strchr(selector->plugin, '.'))
        return selector->version ? has_version(review, selector) : has_manifest(review);
    report(review, true, "write PLUGIN or PLUGIN/NAME");
    return false;
}

/* Checks that the name matches an implementation. `ops` are the ops that its rule matches. */
static void review_impl(struct review *review, const struct selector *selector, struct nodes ops) {
    const struct registry *registry = &review->context->registry;
    const bool composite = selects_name(selector, &registry->composite);
    struct suggestion suggestion = {.wrong = review->name};
    bool loaded = false;
    bool pending = false;
    bool exists = false;
    EACH (const struct plugin, plugin, composite ? &registry->composite : registry->plugins) {
        if (!selects_plugin(selector, plugin))
            continue;
        loaded |= plugin->state == PLUGIN_LOADED;
        pending |= plugin->state == PLUGIN_PENDING;
        EACH (const struct impl, impl, plugin->state == PLUGIN_LOADED ? plugin->impls : NULL) {
            const bool selected = selects_impl(review->name, impl);
            if (selected && (!ops.items || nodes_contain(ops, impl->def.op)))
                return;
            exists |= selected;
            suggestion_consider(&suggestion, impl->name);
        }
    }
    if (exists)
        report(review, false, "it implements none of the rule's ops");
    else if (loaded && !pending)
        report(review, true, "its plugin has no such implementation%s", suggestion.text);
    else
        report(review, false, "its plugin is not loaded");
}

/* Checks an entry of `allow`, `deny` or `sha256`. */
static void review_entry(struct review *review) {
    const struct selector selector = selector_parse(review->name);
    if (is_installed(review, &selector) && selector.has_impl)
        review_impl(review, &selector, (struct nodes){0});
}

static void review_op(struct review *review) {
    if (op_loaded(&review->context->registry, review->name) ||
        (strchr(review->name, '.') && (is_denied(review) || !has_loaded_owner(review))))
        return;
    const struct suggestion suggestion = suggest_op(&review->context->registry, review->name);
    report_with_suggestion(review, &suggestion, "there is no such op");
}

static void review_dtype(struct review *review) {
    if (type_named(review->name) == OPDOCK_TYPE_COUNT)
        report(review, true, "there is no such dtype");
}

/* ---- Devices ---- */

static void review_device(struct review *review) {
    const opdock_context *context = review->context;
    EACH (const opdock_device, device, context->devices)
        if (has_name_prefix(device->info.name, review->name, ':'))
            return;
    char kind[64];
    const char *index = strchrnul(review->name, ':');
    snprintf(kind, sizeof kind, "%.*s", (int)(index - review->name), review->name);
    struct suggestion suggestion = {.wrong = kind};
    bool known = false;
    EACH (const struct plugin, plugin, context->registry.plugins) {
        known |= nodes_contain(plugin->devices, kind);
        for (size_t i = 0; i < plugin->devices.count; i++)
            suggestion_consider(&suggestion, plugin->devices.items[i]->text);
    }
    if (!is_name(kind) || (*index && (!index[1] || index[1 + strspn(index + 1, "0123456789")])))
        report(review, true, "write KIND or KIND:INDEX");
    else if (known)
        report(review, false, "there is no such device here");
    else
        report_with_suggestion(review, &suggestion, "no plugin drives that kind");
}

/* A pattern must match the whole model, so one that matches a part probably lacks its wildcards. */
static void review_model(struct review *review) {
    const opdock_device *near = NULL;
    EACH (const opdock_device, device, review->context->devices) {
        if (fnmatch(review->name, device->info.model, FNM_CASEFOLD) == 0)
            return;
        char pattern[256];
        snprintf(pattern, sizeof pattern, "*%s*", review->name);
        near = fnmatch(pattern, device->info.model, FNM_CASEFOLD) == 0 ? device : near;
    }
    if (near)
        report(review, true, "the model of %s is \"%s\"; did you mean \"*%s*\"?", near->info.name,
               near->info.model, review->name);
    else
        report(review, false, "no device here is of such a model");
}

/* ---- All settings ---- */

static void set_current(struct review *review, const char *key, const char *name,
                        const char *where) {
    review->key = key;
    review->name = name;
    review->where = where;
}

static void review_each(struct review *review, const char *key, struct nodes names,
                        void (*check)(struct review *)) {
    for (size_t i = 0; i < names.count; i++) {
        set_current(review, key, names.items[i]->text, names.items[i]->where);
        check(review);
    }
}

static void review_choice(struct review *review, const char *key, const struct node *name,
                          const struct rule *rule) {
    set_current(review, key, name->text, name->where);
    const struct selector selector = selector_parse(name->text);
    if (!selects_impl(name->text, &review->context->registry.ops->reference) &&
        !is_denied(review) && is_installed(review, &selector))
        review_impl(review, &selector, rule->ops);
}

static void review_match(struct review *review, const struct rule *rule) {
    review_each(review, "match.op", rule->ops, review_op);
    review_each(review, "match.dtype", rule->dtypes, review_dtype);
    review_each(review, "match.device", rule->devices, review_device);
    review_each(review, "match.model", rule->models, review_model);
}

static void review_rules(struct review *review, const struct rule *rules) {
    EACH (const struct rule, rule, rules) {
        review_match(review, rule);
        if (rule->use)
            review_choice(review, "use", rule->use, rule);
        for (size_t i = 0; i < rule->prefer.count; i++)
            review_choice(review, "prefer", rule->prefer.items[i], rule);
        EACH (const struct setting, setting, rule->settings) {
            set_current(review, "flags", setting->name, setting->where);
            if (!is_denied(review))
                has_loaded_owner(review);
        }
    }
}

static opdock_status review_all(opdock_context *context, opdock_text *json) {
    struct review review = {.context = context, .json = json};
    review_each(&review, "allow", context->config.allow, review_entry);
    review_each(&review, "deny", context->config.deny, review_entry);
    review_each(&review, "sha256", context->config.pinned, review_entry);
    review_each(&review, "device", context->config.devices, review_device);
    review_rules(&review, context->config.rules);
    /* Manifests' rules cover all of a vendor's hardware, so they are warned about but not
     * listed. */
    EACH (const struct plugin, plugin, json ? NULL : context->registry.plugins)
        EACH (const struct rule, rule, plugin->state == PLUGIN_LOADED ? plugin->rules : NULL)
            review_match(&review, rule);
    return review.status;
}

opdock_status unmatched_warn(opdock_context *context) {
    return review_all(context, NULL);
}

void unmatched_list(opdock_text *json, opdock_context *context) {
    opdock_json_open(json, "inactive", '[');
    review_all(context, json);
    opdock_json_close(json, ']');
}
