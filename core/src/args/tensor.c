/* Reads a tensor of any layout, on any device. */
#include "args/args.h"

#include <inttypes.h>

/* Works out the count, density and extent, and the strides where the tensor has none. */
static opdock_status read_layout(struct call *call, uint32_t index, const opdock_tensor *tensor,
                                 int64_t size) {
    opdock_arg *arg = &call->args[index];
    int64_t *own = call->strides[index];
    const int64_t *given = tensor->strides;
    int64_t count = 1;
    int64_t low = 0;
    int64_t high = 0;
    bool dense = true;
    bool empty = false;
    bool overflow = false;
    for (int32_t axis = tensor->ndim - 1; axis >= 0; axis--) {
        int64_t length = tensor->shape[axis];
        int64_t stride = given ? given[axis] : (own[axis] = count);
        if (length <= 1) {
            if (length < 0)
                return FAIL(OPDOCK_ERROR_VALUE, "%s: %s has the length %" PRId64 " on axis %d",
                            NAMES, length, axis);
            empty |= length == 0;
            continue;
        }
        int64_t reach = 0;
        dense &= stride == count;
        overflow |= __builtin_mul_overflow(count, length, &count);
        overflow |= __builtin_mul_overflow(length - 1, stride, &reach);
        overflow |= stride < 0 ? __builtin_add_overflow(low, reach, &low)
                               : __builtin_add_overflow(high, reach, &high);
    }
    if (empty)
        count = low = high = 0;
    else if (overflow || low < -MAX_REACH || high > MAX_REACH)
        return FAIL(OPDOCK_ERROR_VALUE, "%s: %s is too large to address", NAMES);
    arg->strides = given ? given : own;
    arg->count = count;
    arg->dense = dense || empty;
    call->extents[index] = (struct extent){low * size, high * size + size - 1};
    return OPDOCK_OK;
}

/* An opaque handle is not an address, so the tensor gets an offset within its buffer's space. */
static opdock_status locate_tensor(struct call *call, uint32_t index, const opdock_device *device,
                                   enum intent intent) {
    opdock_arg *arg = &call->args[index];
    const opdock_tensor *tensor = arg->value.as.tensor;
    const struct extent *extent = &call->extents[index];
    opdock_span span = {tensor->data, 0, UINT64_MAX};
    if (arg->count && device->driver->def.locate) {
        opdock_status status =
            device->driver->def.locate(device->opened.state, tensor->data, &span);
        if (status != OPDOCK_OK)
            return WRAP_FAILURE(status, "%s: %s", NAMES);
        if (intent == PLANNING && call->depth && is_placeholder(device, tensor->data))
            span.bytes = UINT64_MAX; /* it stands for a buffer of the outer call */
    }
    if (arg->count &&
        (tensor->byte_offset < (uint64_t)-extent->low || tensor->byte_offset >= span.bytes ||
         (uint64_t)extent->high >= span.bytes - tensor->byte_offset))
        return FAIL(OPDOCK_ERROR_VALUE,
                    "%s: %s spans bytes %" PRId64 " to %" PRId64 " from the offset %" PRIu64
                    ", and so leaves its buffer",
                    NAMES, extent->low, extent->high, tensor->byte_offset);
    arg->first = (char *)(uintptr_t)(span.start + tensor->byte_offset);
    call->spaces[index] = span.space;
    return OPDOCK_OK;
}

opdock_status call_read_tensor(struct call *call, uint32_t index, const opdock_device *device,
                               enum intent intent) {
    opdock_arg *arg = &call->args[index];
    const opdock_tensor *tensor = arg->value.as.tensor;
    if (!tensor)
        return FAIL(OPDOCK_ERROR_VALUE, "%s: %s is NULL", NAMES);
    opdock_type type = opdock_type_of(tensor->dtype);
    if (type == OPDOCK_TYPE_COUNT)
        return FAIL(OPDOCK_ERROR_TYPE, "%s: %s has an unknown dtype (code %u, %u bits, %u lanes)",
                    NAMES, tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
    if ((uint32_t)tensor->ndim > OPDOCK_MAX_RANK)
        return FAIL(OPDOCK_ERROR_VALUE, "%s: %s has rank %d; the most is %d", NAMES, tensor->ndim,
                    OPDOCK_MAX_RANK);
    if (!tensor->shape && tensor->ndim)
        return FAIL(OPDOCK_ERROR_VALUE, "%s: %s has a NULL shape", NAMES);
    uintptr_t size = tensor->dtype.bits / 8;
    arg->first = (char *)((uintptr_t)tensor->data + tensor->byte_offset);
    arg->shape = tensor->shape ? tensor->shape : call->strides[index];
    arg->ndim = tensor->ndim;
    arg->type = type;
    TRY(read_layout(call, index, tensor, (int64_t)size));
    if (!tensor->data) {
        if (intent == RUNNING && arg->count)
            return FAIL(OPDOCK_ERROR_VALUE, "%s: %s has NULL data", NAMES);
    } else if (device && (tensor->device.type != device->info.place.type ||
                          tensor->device.id != device->info.place.id)) {
        return FAIL(OPDOCK_ERROR_VALUE,
                    "%s: %s is on another device (DLPack type %d, index %d) than %s (type %d)",
                    NAMES, tensor->device.type, tensor->device.id, device->info.name,
                    device->info.place.type);
    } else if (is_opaque(device)) {
        TRY(locate_tensor(call, index, device, intent));
    }
    if (((uintptr_t)arg->first & (size - 1)) && arg->count)
        return FAIL(OPDOCK_ERROR_VALUE, "%s: %s is not aligned to its %s elements", NAMES,
                    opdock_type_name(type));
    return OPDOCK_OK;
}
