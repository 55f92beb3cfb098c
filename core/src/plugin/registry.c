/* Looks up plugins, implementations and ops by name, without loading anything. */
#include "plugin/plugin.h"

#include <opdock/sdk/hash.h>

#include <string.h>

static size_t bucket_of(const char *name) {
    return opdock_hash(0, name, strcspn(name, "./")) % NAME_BUCKETS;
}

void plugin_claim_name(struct registry *registry, struct plugin *plugin) {
    struct plugin **bucket = &registry->named[bucket_of(plugin->name)];
    while (*bucket && strcmp((*bucket)->name, plugin->name) != 0)
        bucket = &(*bucket)->next_in_bucket;
    if (*bucket) {
        (*bucket)->owns_name = false;
        plugin->next_in_bucket = (*bucket)->next_in_bucket;
    }
    plugin->owns_name = true;
    *bucket = plugin;
}

struct plugin *plugin_find(const struct registry *registry, const char *name) {
    struct plugin *plugin = registry->named[bucket_of(name)];
    while (plugin && !belongs_to(name, plugin->name))
        plugin = plugin->next_in_bucket;
    return plugin;
}

bool name_is_reserved(const struct registry *registry, const char *name) {
    return belongs_to(name, registry->builtin.name) || belongs_to(name, registry->composite.name);
}

const char *impl_name(const struct plugin *plugin, const char *name) {
    EACH (const struct impl, impl, plugin->impls)
        if (strcmp(impl->name, name) == 0)
            return impl->name;
    return NULL;
}

const opdock_op *op_loaded(const struct registry *registry, const char *name) {
    EACH (const opdock_op, op, registry->ops)
        if (strcmp(op->def.name, name) == 0)
            return op;
    return NULL;
}

void op_register(struct registry *registry, opdock_op *op) {
    op->index = registry->op_count++;
    APPEND(registry->ops, op);
    if (op->def.steps)
        APPEND(registry->composite.impls, &op->steps);
}

struct suggestion suggest_op(const struct registry *registry, const char *name) {
    struct suggestion suggestion = {.wrong = name};
    EACH (const opdock_op, op, registry->ops)
        suggestion_consider(&suggestion, op->def.name);
    return suggestion;
}

const opdock_op_info *opdock_op_describe(const opdock_op *op) {
    return op ? &op->info : NULL;
}
