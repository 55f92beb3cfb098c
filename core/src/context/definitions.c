/* Finds the ops that a plugin implements, and keeps each implementation from an op whose definition
 * is not the one that it was written for. Neither is an error, since the plugin may be newer. */
#include "context/context.h"

#include <string.h>

static const char *no_definition(const opdock_job *job) {
    (void)job;
    return "its plugin neither carries the op's definition, nor finds that of the op's vendor";
}

static const char *other_definition(const opdock_job *job) {
    (void)job;
    return "its plugin's definition of the op disagrees with the one in use";
}

/* `infer` is code, so two of them can only be compared on calls. These are the typical ones, and
 * the engine compares them again on each call that it gives to the implementation. */
static opdock_status compare_typical_calls(const opdock_op *used, const opdock_op *own,
                                           uint32_t revision) {
    for (uint32_t i = 0; i < used->def.class_count * used->type_end; i++) {
        const opdock_type type = (opdock_type)(i % used->type_end);
        if (!((used->def.types & own->def.types) >> type & 1))
            continue;
        const struct typical typical = case_typical(used, i / used->type_end, type);
        struct call call;
        opdock_case *parsed = NULL;
        const opdock_status status = case_parse(used, typical.text, &call, &parsed);
        if (status == OPDOCK_ERROR_MEMORY)
            return status;
        const bool agree = status != OPDOCK_OK || call.revision > revision ||
                           (call.types & ~own->def.types) ||
                           op_inferences_agree(used, own, &call.job);
        opdock_case_free(parsed);
        if (!agree)
            return FAIL(OPDOCK_ERROR_UNSUPPORTED, "it infers something else for %s", typical.text);
    }
    return OPDOCK_OK;
}

static opdock_status check_definition(struct registry *registry, const struct plugin *plugin,
                                      const opdock_op *own) {
    const char *name = own->def.name;
    const opdock_op *used = NULL;
    TRY(op_resolve(registry, name, &used));
    if (used == own)
        return OPDOCK_OK;
    uint32_t revision = 0;
    EACH (const struct impl, impl, plugin->impls)
        if (strcmp(impl->def.op, name) == 0 && impl->def.revision > revision)
            revision = impl->def.revision;
    const opdock_status status = op_tables_agree(used, own, revision)
                                     ? compare_typical_calls(used, own, revision)
                                     : OPDOCK_ERROR_UNSUPPORTED;
    EACH (struct impl, impl, status == OPDOCK_ERROR_MEMORY ? NULL : plugin->impls) {
        if (strcmp(impl->def.op, name) != 0)
            continue;
        impl->own_op = own;
        impl->def.types &= own->def.types;
        if (status != OPDOCK_OK)
            impl->def.available = other_definition;
    }
    if (status != OPDOCK_ERROR_UNSUPPORTED)
        return status;
    set_message("%s: %s is not used for %s, as its definition disagrees with that of %s %s: %s",
                plugin->path, plugin->name, name, used->plugin->name, used->plugin->version,
                opdock_last_error());
    return warn(registry->log);
}

opdock_status definitions_check(struct registry *registry, struct plugin *plugin) {
    for (; plugin->checked_ops < plugin->op_count; plugin->checked_ops++)
        TRY(check_definition(registry, plugin, &plugin->ops[plugin->checked_ops]));
    return OPDOCK_OK;
}

opdock_status definitions_load(opdock_device *device, struct plugin *plugin) {
    struct registry *registry = &device->context->registry;
    TRY(definitions_check(registry, plugin));
    EACH (struct impl, impl, plugin->impls) {
        const opdock_op *op = NULL;
        if (strcmp(impl->def.kind, device->info.kind) != 0)
            continue;
        opdock_status status = op_carried(plugin, impl->def.op)
                                   ? OPDOCK_OK
                                   : op_resolve_original(registry, impl->def.op, &op);
        if (status == OPDOCK_ERROR_NOT_FOUND) {
            impl->def.available = no_definition; /* nothing shows that another's copy is right */
            set_message("%s is not used on %s: %s", impl->name, device->info.name,
                        opdock_last_error());
            status = warn(registry->log);
        }
        TRY(status);
        TRY(load_callees(registry, impl));
    }
    return OPDOCK_OK;
}
