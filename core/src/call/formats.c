/* Chooses the format of a weight that is to be packed, and keeps a packed weight from the
 * implementations that do not read its format. */
#include "call/call.h"

#include <stdlib.h>
#include <string.h>

static const char *measure(const struct impl *impl, const opdock_packed *packed, int64_t *bytes) {
    *bytes = packed->bytes; /* the reference's layout needs no measuring */
    return impl->format.measure ? impl->format.measure(packed, bytes) : NULL;
}

const char *format_refusal(const struct call *call, const struct impl *impl) {
    if (impl == &call->op->steps)
        return NULL;
    if (!impl->format_name)
        return "it reads no packed weights";
    for (uint32_t rest = call->packed; rest; rest &= rest - 1) {
        const opdock_packed *packed = call->args[__builtin_ctz(rest)].value.as.packed;
        if (packed->format && packed->format != impl->format_name)
            return "the weight is packed in another format";
        int64_t bytes = 0;
        const char *refusal = measure(impl, packed, &bytes);
        if (refusal || (packed->format && bytes != packed->bytes))
            return refusal ? refusal : "the weight's size is not that of its shape and encoding";
    }
    return NULL;
}

/* Whether the call that packs has a candidate for the format, which the scope or config allows. */
static bool can_pack(const struct call *call, const char *format) {
    for (uint32_t i = 0; i < call->route->selectable; i++)
        if (call->route->candidates[i].impl->format_name == format &&
            call_allows(call, &call->route->candidates[i]))
            return true;
    return false;
}

/* `*refusal` keeps the first reason that a format gives. */
static bool try_format(struct call *call, const struct impl *impl, const char **refusal) {
    int64_t bytes = 0;
    if (!impl->format_name || !can_pack(call, impl->format_name))
        return false;
    const char *reason = measure(impl, &call->made, &bytes);
    *refusal = *refusal ? *refusal : reason;
    if (reason)
        return false;
    call->made.format = impl->format_name;
    call->made.bytes = call->outputs->shape[0] = bytes;
    return true;
}

static bool try_route(struct call *call, const struct route *route, const char **refusal) {
    for (uint32_t i = 0; i < route->selectable; i++)
        if (call_allows(call, &route->candidates[i]) &&
            try_format(call, route->candidates[i].impl, refusal))
            return true;
    return false;
}

/* Finds the route of a typical call that reads the weight. */
static opdock_status find_reader(const struct call *call, const struct route **route) {
    char text[2 * sizeof call->made.origin] = "";
    call->op->def.typical_reader(&call->job, call->made.origin, text, sizeof text - 1);
    char *arguments = text + strcspn(text, " ");
    *arguments++ = '\0';
    const opdock_op *op = op_loaded(call->op->registry, text);
    const struct op_routes *table = op ? routes_of(call->device, op) : NULL;
    if (!table)
        return OPDOCK_OK;
    struct call *reader = malloc(sizeof *reader);
    opdock_case *parsed = NULL;
    opdock_status status = reader ? case_parse(op, arguments, reader, &parsed) : OUT_OF_MEMORY();
    if (status == OPDOCK_OK)
        status = call_classify(reader);
    if (status == OPDOCK_OK)
        *route = table->routes[route_index(reader)];
    opdock_case_free(parsed);
    free(reader);
    return status;
}

/* A scope that names an implementation means that one's format, whichever op it implements. */
opdock_status format_choose(struct call *call) {
    const uint32_t index = call->op->outputs[0];
    const opdock_scope *named = call->scope && call->scope->impl ? call->scope : NULL;
    call->scope = named ? named->any_impl : call->scope;
    if (call->args[index].value.as.packed->format)
        return OPDOCK_OK;
    const char *refusal = NULL;
    bool found = false;
    if (named) {
        EACH (const struct impl, impl, named->plugin->impls)
            found = found || (impl->name == named->impl && try_format(call, impl, &refusal));
    } else {
        const struct route *reader = call->route;
        TRY(find_reader(call, &reader));
        found = try_route(call, reader, &refusal) || try_route(call, call->route, &refusal);
    }
    if (!found)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s: %s on %s has no format for %s%s%s",
                    call->op->def.name, named ? named->impl : "what may run",
                    call->device->info.name, call->made.origin, refusal ? ": " : "",
                    refusal ? refusal : "");
    call->made.device = call->device->info.place;
    call->made.context = call->op->registry->serial;
    return call_read_packed(call, index, PLANNING);
}
