/* Creates scopes. Overrides are parsed once here, so that calls compare only pointers. */
#include "context/context.h"

#include <stdlib.h>
#include <string.h>

/* Loads the plugin that `name` belongs to. `*found` is NULL if it is known but set aside. */
static opdock_status load_owner(opdock_context *context, const char *name, char separator,
                                const struct plugin **found) {
    struct plugin *owner = plugin_find(&context->registry, name);
    if (owner)
        TRY(plugin_load(&context->registry, owner));
    *found = owner && owner->state == PLUGIN_LOADED ? owner : NULL;
    if (*found)
        return OPDOCK_OK;
    struct selector selector = selector_parse(name);
    *strchrnul(selector.plugin, '.') = '\0';
    struct suggestion suggestion = {.wrong = selector.plugin};
    suggestion_consider(&suggestion, context->registry.builtin.name);
    suggestion_consider(&suggestion, context->registry.composite.name);
    EACH (const struct plugin, plugin, context->registry.plugins) {
        if (has_name_prefix(name, plugin->name, separator) && (!owner || plugin == owner))
            return FAIL(OPDOCK_OK, "\"%s\" is not loaded: %s", name, plugin->reason);
        suggestion_consider(&suggestion, plugin->name);
    }
    return FAIL(OPDOCK_ERROR_CONFIG, "\"%s\" names no known plugin%s", name, suggestion.text);
}

static opdock_status read_flags(opdock_context *context, opdock_scope *scope, const char *text) {
    struct setting *settings = NULL;
    TRY(settings_parse(&scope->arena, text, "scope", "scope", &settings));
    EACH (const struct setting, setting, settings) {
        struct override *override = arena_array(&scope->arena, 1, sizeof *override);
        if (!override)
            return OPDOCK_ERROR_MEMORY;
        TRY(load_owner(context, setting->name, '.', &override->plugin));
        if (!override->plugin)
            continue; /* the same code must run on machines without that plugin's device */
        TRY(setting_value(override->plugin, setting, &override->flag, &override->value));
        APPEND(scope->overrides, override);
    }
    return OPDOCK_OK;
}

static opdock_status read_impl(opdock_context *context, opdock_scope *scope, const char *name) {
    if (strcmp(name, context->registry.builtin.name) == 0 ||
        strcmp(name, context->registry.ops->reference.name) == 0) {
        scope->plugin = &context->registry.builtin;
        return OPDOCK_OK;
    }
    TRY(load_owner(context, name, '/', &scope->plugin));
    if (!scope->plugin)
        return OPDOCK_ERROR_NOT_FOUND;
    scope->impl = impl_name(scope->plugin, name);
    if (scope->impl || strcmp(name, scope->plugin->name) == 0)
        return OPDOCK_OK;
    struct suggestion suggestion = {.wrong = name};
    EACH (const struct impl, impl, scope->plugin->impls)
        suggestion_consider(&suggestion, impl->name);
    return FAIL(OPDOCK_ERROR_CONFIG, "unknown implementation \"%s\"%s", name, suggestion.text);
}

static opdock_status read_both(opdock_context *context, opdock_scope *scope, const char *flags,
                               const char *impl) {
    TRY(context_lock(context));
    opdock_status status = flags ? read_flags(context, scope, flags) : OPDOCK_OK;
    if (status == OPDOCK_OK && impl)
        status = read_impl(context, scope, impl);
    pthread_mutex_unlock(&context->lock);
    return status;
}

/* Fills in the two wider scopes that are allocated after this one. */
static opdock_scope *widen(opdock_scope *scope) {
    scope->any_impl = &scope[1];
    scope->any_plugin = &scope[2];
    scope[1] = scope[2] = *scope;
    scope[1].impl = scope[2].impl = NULL;
    scope[2].plugin = NULL;
    scope[2].any_impl = &scope[2];
    return scope;
}

opdock_status opdock_scope_create(opdock_context *context, const char *flags, const char *impl,
                                  opdock_scope **scope) {
    NEED(context);
    NEED(scope);
    opdock_scope *made = calloc(3, sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    made->registry = &context->registry;
    const opdock_status status = read_both(context, made, flags, impl);
    if (status == OPDOCK_OK)
        *scope = widen(made);
    else
        opdock_scope_destroy(made);
    return status;
}

void opdock_scope_destroy(opdock_scope *scope) {
    if (scope)
        arena_free(&scope->arena);
    free(scope);
}
