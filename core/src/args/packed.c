/* Validates packed weights. To the rest of validation, one is a u8 tensor of its bytes. */
#include "args/args.h"

#include <stdlib.h>
#include <string.h>

#define BAD_PACKED(format, ...)                                                                    \
    FAIL(OPDOCK_ERROR_VALUE, "%s: %s " format, call->op->def.name, call->op->params[index].name,   \
         __VA_ARGS__)

static opdock_status check_owner(const struct call *call, uint32_t index, enum intent intent) {
    const opdock_packed *packed = call->args[index].value.as.packed;
    const opdock_device *device = call->device;
    if (!packed->format)
        return device && intent == RUNNING
                   ? BAD_PACKED("has no format on %s; opdock_query describes one",
                                device->info.name)
                   : OPDOCK_OK;
    if (packed->context != call->op->registry->serial)
        return BAD_PACKED("was packed %s", "in another context");
    if (!device)
        return intent == RUNNING && packed->format != call->op->reference.format_name
                   ? BAD_PACKED("is packed as %s, which a reference cannot read", packed->format)
                   : OPDOCK_OK;
    if (memcmp(&packed->device, &device->info.place, sizeof packed->device) == 0)
        return OPDOCK_OK;
    return BAD_PACKED("was packed for another device (DLPack type %d, index %d) than %s",
                      packed->device.type, packed->device.id, device->info.name);
}

opdock_status call_read_packed(struct call *call, uint32_t index, enum intent intent) {
    opdock_arg *arg = &call->args[index];
    const opdock_packed *packed = arg->value.as.packed;
    if (!packed || packed->size < sizeof *packed || (uint32_t)packed->ndim > OPDOCK_PACKED_RANK)
        return BAD_PACKED("is %s", packed ? "not what opdock_query described" : "NULL");
    TRY(check_owner(call, index, intent));
    const opdock_tensor bytes = {.data = packed->data,
                                 .device = call->device ? call->device->info.place : packed->device,
                                 .ndim = 1,
                                 .dtype = opdock_dtype_of(OPDOCK_U8),
                                 .shape = &packed->bytes,
                                 .byte_offset = packed->byte_offset};
    arg->value = opdock_tensor_value(&bytes);
    const opdock_status status = call_read_tensor(call, index, call->device, intent);
    arg->value = opdock_packed_value(packed);
    TRY(status);
    call->packed |= 1U << index;
    if (!packed->data) {
        arg->first = (char *)(fresh_address(call, index) + packed->byte_offset);
        call->spaces[index] = NULL;
    }
    if (call->device && (uintptr_t)arg->first % OPDOCK_PACKED_ALIGNMENT && arg->count)
        return BAD_PACKED("is not aligned to %d bytes", OPDOCK_PACKED_ALIGNMENT);
    return OPDOCK_OK;
}

/* Writes "op a b" as "op(a b)". */
static opdock_status write_origin(struct call *call, uint32_t index) {
    opdock_text text = {0};
    call->opaque = is_opaque(call->device);
    case_format(&text, call);
    opdock_text_add(&text, ")");
    const size_t length = text.length;
    char *origin = opdock_text_take(&text);
    if (!origin)
        return OUT_OF_MEMORY();
    const bool fits = length < sizeof call->made.origin;
    origin[strlen(call->op->def.name)] = '(';
    if (fits)
        memcpy(call->made.origin, origin, length);
    free(origin);
    return fits ? OPDOCK_OK : BAD_PACKED("comes from a call of over %zu characters", length - 1);
}

opdock_status call_infer_packed(struct call *call, uint32_t index, enum intent intent) {
    opdock_arg *arg = &call->args[index];
    const opdock_packed *given = call->packed >> index & 1 ? arg->value.as.packed : NULL;
    opdock_packed *made = &call->made;
    *made = (opdock_packed){.size = sizeof *made, .bytes = call->outputs->shape[0]};
    call->op->def.describe_packed(&call->job, made);
    if (call->outputs->type != OPDOCK_U8 || call->outputs->ndim != 1)
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: the op inferred no bytes", call->op->def.name);
    if (!given || (intent == PLANNING && !given->format)) {
        TRY(write_origin(call, index));
        arg->value = opdock_packed_value(made);
        return call_read_packed(call, index, PLANNING);
    }
    call->outputs->shape[0] = given->bytes;
    if (given->ndim == made->ndim && !memcmp(given->shape, made->shape, sizeof made->shape) &&
        !memcmp(&given->encoding, &made->encoding, sizeof made->encoding))
        return OPDOCK_OK;
    return BAD_PACKED("was described for another call, %.*s", (int)sizeof given->origin,
                      given->origin);
}
