/* The entry points that find an op by name, which may load its plugin. */
#include "context/context.h"

#include <stdlib.h>
#include <string.h>

opdock_status load_callees(struct registry *registry, const struct impl *impl) {
    for (const char *const *name = impl->def.calls; name && *name; name++) {
        const opdock_op *op = NULL;
        const opdock_status status = op_resolve(registry, *name, &op);
        TRY(status == OPDOCK_ERROR_NOT_FOUND ? OPDOCK_OK : status);
    }
    return OPDOCK_OK;
}

opdock_status route_late_ops(opdock_context *context) {
    EACH (const struct impl, steps, context->registry.composite.impls)
        TRY(load_callees(&context->registry, steps));
    EACH (opdock_device, device, context->devices)
        EACH (const opdock_op, op, context->registry.ops)
            if (!routes_of(device, op))
                TRY(routes_add_late(device, op));
    return OPDOCK_OK;
}

opdock_status opdock_op_find(opdock_context *context, const char *name, const opdock_op **op) {
    NEED(context);
    NEED(name);
    NEED(op);
    TRY(context_lock(context));
    const opdock_op *found = NULL;
    opdock_status status = op_resolve(&context->registry, name, &found);
    if (status == OPDOCK_OK && strchr(name, '.'))
        status = route_late_ops(context);
    pthread_mutex_unlock(&context->lock);
    if (status == OPDOCK_OK)
        *op = found;
    return status;
}

opdock_status opdock_case_parse(opdock_context *context, const char *text, opdock_case **parsed) {
    NEED(text);
    NEED(parsed);
    text += strspn(text, CASE_SPACES);
    size_t length = strcspn(text, CASE_SPACES);
    if (!length)
        return FAIL(OPDOCK_ERROR_VALUE, "the case is empty; write one such as: OP f32[8,16] 0.5");
    char *name = strndup(text, length);
    const opdock_op *op = NULL;
    opdock_status status = name ? opdock_op_find(context, name, &op) : OUT_OF_MEMORY();
    free(name);
    TRY(status);
    struct call call;
    return case_parse(op, text + length, &call, parsed);
}
