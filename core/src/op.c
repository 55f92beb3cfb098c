/* Finds ops by name. */
#include "engine.h"

#include <string.h>

const opdock_op *op_loaded(const opdock_context *context, const char *name) {
    EACH (const opdock_op, op, context->ops)
        if (strcmp(op->def.name, name) == 0)
            return op;
    return NULL;
}

struct hint op_hint(const opdock_context *context, const char *name) {
    struct hint hint = {.wrong = name};
    EACH (const opdock_op, op, context->ops)
        hint_offer(&hint, op->def.name);
    return hint;
}

opdock_status op_resolve(opdock_context *context, const char *name, const opdock_op **op) {
    bool vendors = strchr(name, '.') != NULL;
    struct plugin *owner = vendors ? plugin_find(context, name) : NULL;
    if (owner)
        TRY(plugin_load(context, owner));
    const opdock_op *found = op_loaded(context, name);
    if (found) {
        *op = found;
        return OPDOCK_OK;
    }
    EACH (const struct plugin, plugin, context->plugins)
        if (vendors && plugin->reason && has_stem(name, plugin->name, '.') &&
            (!owner || plugin == owner))
            return FAIL(OPDOCK_ERROR_NOT_FOUND, "no op \"%s\": plugin %s: %s", name, plugin->name,
                        plugin->reason);
    if (vendors && !owner)
        return FAIL(OPDOCK_ERROR_NOT_FOUND, "no op \"%s\": found no manifest of a plugin \"%.*s\"",
                    name, (int)strcspn(name, "."), name);
    return FAIL(OPDOCK_ERROR_NOT_FOUND, "unknown op \"%s\"%s", name, op_hint(context, name).text);
}

opdock_status opdock_op_find(opdock_context *context, const char *name, const opdock_op **op) {
    NEED(context);
    NEED(name);
    NEED(op);
    TRY(context_lock(context));
    opdock_status status = op_resolve(context, name, op);
    pthread_mutex_unlock(&context->lock);
    return status;
}

const opdock_op_info *opdock_op_describe(const opdock_op *op) {
    return op ? &op->info : NULL;
}
