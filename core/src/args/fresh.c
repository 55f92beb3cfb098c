/* Puts tensors that have no data in fresh buffers, so that plugins see what they would in a call:
 * buffers are aligned, and disjoint unless they have the same `owner`. With no device, as when
 * priorities are asked, only `first` is set. */
#include "args/args.h"

opdock_status call_place_fresh(struct call *call, const opdock_device *device, uint32_t index,
                               uint32_t owner) {
    opdock_arg *arg = &call->args[index];
    opdock_tensor *tensor = &call->fresh[index];
    *tensor = *arg->value.as.tensor;
    arg->value.as.tensor = tensor;
    opdock_span span = {.start = fresh_address(call, owner)};
    if (device && !is_opaque(device)) {
        tensor->data = (void *)(uintptr_t)span.start;
    } else if (device) {
        span.start = 0;
        TRY(device_placeholder(device, call->depth * OPDOCK_MAX_PARAMS + owner, &tensor->data));
        const opdock_driver *driver = &device->driver->def;
        const opdock_status status =
            driver->locate ? driver->locate(device->opened.state, tensor->data, &span) : OPDOCK_OK;
        if (status != OPDOCK_OK)
            return WRAP_FAILURE(status, "%s: %s", NAMES);
    }
    tensor->device = device ? device->info.place : tensor->device;
    arg->first = (char *)(uintptr_t)(span.start + tensor->byte_offset);
    return OPDOCK_OK;
}

/* An opdock_tensor that is passed twice shares one buffer, wherever the op allows that. */
static uint32_t owner_of(const struct call *call, const opdock_value *args, uint32_t index) {
    const opdock_param *params = call->op->params;
    const bool output = params[index].role == OPDOCK_OUTPUT;
    for (uint32_t rest = call->tensors; rest; rest &= rest - 1) {
        const uint32_t other = (uint32_t)__builtin_ctz(rest);
        if (args[other].as.tensor != args[index].as.tensor || params[other].role == OPDOCK_OUTPUT)
            continue;
        if (!output)
            return other;
        if (params[index].in_place >> other & 1)
            return owner_of(call, args, other);
    }
    return index;
}

opdock_status call_place_all_fresh(struct call *call, const opdock_device *device,
                                   const opdock_value *args) {
    for (uint32_t rest = call->tensors; rest; rest &= rest - 1) {
        const uint32_t index = (uint32_t)__builtin_ctz(rest);
        if (!args[index].as.tensor->data)
            TRY(call_place_fresh(call, device, index, owner_of(call, args, index)));
    }
    return OPDOCK_OK;
}
