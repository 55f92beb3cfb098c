/* Validates a call's arguments. Every call passes through here, so error messages are formatted off
 * the path that succeeds. */
#include "args/args.h"

#include <inttypes.h>
#include <opdock/sdk/text.h>
#include <string.h>

__attribute__((cold)) static opdock_status wrong_tag(const struct call *call, uint32_t index) {
    static const char *const names[] = {
        "absent",         "a tensor", "a bool",  "an integer",     "a large integer",
        "a huge integer", "a float",  "an enum", "a communicator", "a packed weight"};
    uint32_t tag = call->args[index].value.tag;
    if (tag == OPDOCK_TAG_ABSENT)
        return FAIL(OPDOCK_ERROR_TYPE, "%s: %s is missing", NAMES);
    if (tag >= COUNT(names))
        return FAIL(OPDOCK_ERROR_TYPE, "%s: %s has the unknown tag %u", NAMES, tag);
    uint32_t takes = call->op->params[index].takes;
    bool tensor_only = (takes & ~OPDOCK_TAKES(OPDOCK_TAG_ABSENT)) == OPDOCK_TAKES_TENSOR;
    return FAIL(OPDOCK_ERROR_TYPE, "%s: %s %s %s", NAMES,
                tensor_only ? "must be a tensor, not" : "cannot be", names[tag]);
}

static opdock_status check_choice(const struct call *call, uint32_t index) {
    const char *const *choices = call->op->params[index].choices;
    int64_t choice = call->args[index].value.as.i;
    for (int64_t i = 0; choices[i]; i++)
        if (i == choice && *choices[i])
            return OPDOCK_OK;
    return FAIL(OPDOCK_ERROR_VALUE, "%s: %s has no choice %" PRId64, NAMES, choice);
}

/* The fast path for a dense row-major tensor, which takes a third of the instructions. Returns
 * false for any other tensor. */
static inline bool read_plain_tensor(opdock_arg *restrict arg, struct extent *restrict extent,
                                     int64_t *restrict strides, const opdock_tensor *tensor,
                                     opdock_place place) {
    if (!tensor || !tensor->data || !tensor->shape || (uint32_t)tensor->ndim > OPDOCK_MAX_RANK ||
        memcmp(&tensor->device, &place, sizeof place) != 0)
        return false;
    int64_t count = 1;
    for (size_t axis = (size_t)tensor->ndim; axis--;) {
        int64_t length = tensor->shape[axis];
        if (tensor->strides && tensor->strides[axis] != count && length != 1)
            return false;
        strides[axis] = count;
        if (length < 1 || __builtin_mul_overflow(count, length, &count))
            return false;
    }
    const opdock_type type = opdock_type_of(tensor->dtype);
    const int64_t size = opdock_type_size(type);
    const uintptr_t first = (uintptr_t)tensor->data + tensor->byte_offset;
    if (!size || count > MAX_REACH || (first & (uintptr_t)(size - 1)))
        return false;
    *arg = (opdock_arg){opdock_tensor_value(tensor),
                        (char *)first,
                        tensor->shape,
                        strides,
                        count,
                        tensor->ndim,
                        type,
                        true,
                        0};
    *extent = (struct extent){0, count * size - 1};
    return true;
}

__attribute__((noinline)) static opdock_status read_arg(struct call *call, uint32_t index,
                                                        const opdock_device *device,
                                                        const opdock_value *value,
                                                        enum intent intent) {
    const opdock_param *param = &call->op->params[index];
    const uint32_t tag = value ? value->tag : OPDOCK_TAG_ABSENT;
    opdock_arg *arg = &call->args[index];
    *arg = (opdock_arg){.value = tag == OPDOCK_TAG_ABSENT ? param->preset : *value,
                        .type = OPDOCK_TYPE_COUNT};
    if (tag > OPDOCK_TAG_PACKED || !(param->takes & OPDOCK_TAKES(tag))) {
        if (param->takes == OPDOCK_TAKES(OPDOCK_TAG_COMM) && (!device || intent == PLANNING) &&
            (tag == OPDOCK_TAG_ABSENT || tag == OPDOCK_TAG_INT))
            return OPDOCK_OK;
        if (tag != OPDOCK_TAG_ABSENT || intent == RUNNING || param->role != OPDOCK_OUTPUT ||
            (param->traits & OPDOCK_UPDATED))
            return wrong_tag(call, index);
    }
    /* Passing a new parameter's default value does not count as using the parameter. */
    if (param->since > call->revision &&
        (arg->value.tag != param->preset.tag || arg->value.as.u != param->preset.as.u))
        call->revision = param->since;
    if (tag == OPDOCK_TAG_PACKED)
        return call_read_packed(call, index, intent);
    if (tag != OPDOCK_TAG_TENSOR)
        return tag == OPDOCK_TAG_ENUM ? check_choice(call, index) : OPDOCK_OK;
    call->tensors |= 1U << index;
    TRY(call_read_tensor(call, index, device, intent));
    call->types |= OPDOCK_TYPE_BIT(arg->type);
    return OPDOCK_OK;
}

/* Reads the plain tensors, and returns a bit for each. */
__attribute__((noinline)) static uint32_t read_plain_tensors(struct call *call, opdock_place place,
                                                             const opdock_value *args,
                                                             uint32_t candidates) {
    uint32_t plain = candidates;
    uint64_t types = 0;
    for (uint32_t rest = candidates; rest; rest &= rest - 1) {
        const size_t index = (size_t)__builtin_ctz(rest);
        if (args[index].tag != OPDOCK_TAG_TENSOR ||
            !read_plain_tensor(&call->args[index], &call->extents[index], call->strides[index],
                               args[index].as.tensor, place))
            plain ^= rest & -rest;
        else
            types |= OPDOCK_TYPE_BIT(call->args[index].type);
    }
    call->types = types;
    return plain;
}

static bool is_fresh(const struct call *call, uint32_t index) {
    return call->args[index].value.as.tensor == &call->fresh[index];
}

static inline opdock_status read_args(struct call *call, const opdock_device *device,
                                      const opdock_value *args, uint32_t count,
                                      enum intent intent) {
    const opdock_op *op = call->op;
    for (uint32_t index = op->info.param_count; index < count; index++)
        if (args[index].tag != OPDOCK_TAG_ABSENT)
            return FAIL(OPDOCK_ERROR_TYPE, "%s takes %u arguments, and got %u", op->def.name,
                        op->info.param_count, count);
    const uint32_t all = (1U << op->info.param_count) - 1;
    const uint32_t given = count < op->info.param_count ? (1U << count) - 1 : all;
    call->tensors =
        device && !is_opaque(device)
            ? read_plain_tensors(call, device->info.place, args, op->original_tensors & given)
            : 0;
    const uint32_t plain = call->tensors;
    for (uint32_t rest = all & ~plain; rest; rest &= rest - 1) {
        const uint32_t index = (uint32_t)__builtin_ctz(rest);
        TRY(read_arg(call, index, device, index < count ? &args[index] : NULL, intent));
    }
    return intent == PLANNING && call->tensors != plain ? call_place_all_fresh(call, device, args)
                                                        : OPDOCK_OK;
}

static opdock_status read_group(struct call *call, const opdock_device *device) {
    const uint32_t index = call->op->comm;
    const opdock_value value = call->args[index].value;
    if (value.tag == OPDOCK_TAG_COMM) {
        const struct comm_base *base = (const struct comm_base *)value.as.comm;
        call->comm = value.as.comm;
        if (!base)
            return FAIL(OPDOCK_ERROR_VALUE, "%s: %s is NULL", NAMES);
        if (device && base->device != device)
            return FAIL(OPDOCK_ERROR_VALUE, "%s: %s is on %s%s, and the call on %s", NAMES,
                        base->device->info.name,
                        base->device->registry == device->registry ? "" : " of another context",
                        device->info.name);
        call->job.group = &base->group;
        return OPDOCK_OK;
    }
    const int64_t ranks = value.tag == OPDOCK_TAG_INT ? value.as.i : 2;
    if (ranks < 1 || ranks > OPDOCK_MAX_GROUP)
        return FAIL(OPDOCK_ERROR_VALUE, "%s: %s cannot have %" PRId64 " ranks", NAMES, ranks);
    call->local_group = (opdock_group){.size = sizeof call->local_group,
                                       .ranks = (int32_t)ranks,
                                       .workspace_bytes = DEFAULT_WORKSPACE_BYTES};
    call->job.group = &call->local_group;
    return OPDOCK_OK;
}

__attribute__((noinline)) static opdock_status create_fresh_output(struct call *call,
                                                                   const opdock_device *device,
                                                                   uint32_t index,
                                                                   uint32_t output) {
    const opdock_shape *shape = &call->outputs[output];
    opdock_tensor *tensor = &call->fresh[index];
    *tensor = (opdock_tensor){
        .ndim = shape->ndim, .dtype = opdock_dtype_of(shape->type), .shape = shape->shape};
    call->tensors |= 1U << index;
    call->types |= OPDOCK_TYPE_BIT(shape->type);
    if (device && !is_opaque(device)) { /* fast path: a host may query before every call */
        tensor->data = (void *)fresh_address(call, index);
        tensor->device = device->info.place;
        if (read_plain_tensor(&call->args[index], &call->extents[index], call->strides[index],
                              tensor, tensor->device))
            return OPDOCK_OK;
    }
    call->args[index].value = opdock_tensor_value(tensor);
    TRY(call_read_tensor(call, index, NULL, PLANNING));
    return call_place_fresh(call, device, index, index);
}

__attribute__((always_inline)) static inline opdock_status
check_shape(const struct call *call, uint32_t index, const opdock_shape *wanted) {
    const opdock_arg *arg = &call->args[index];
    bool same = arg->ndim == wanted->ndim;
    for (int32_t axis = 0; same && axis < arg->ndim; axis++)
        same = arg->shape[axis] == wanted->shape[axis];
    if (same && arg->type == wanted->type)
        return OPDOCK_OK;
    return FAIL(same ? OPDOCK_ERROR_TYPE : OPDOCK_ERROR_VALUE, "%s: %s must be %s, not %s", NAMES,
                opdock_spell(wanted->type, wanted->ndim, wanted->shape).text,
                opdock_spell(arg->type, arg->ndim, arg->shape).text);
}

/* Checks two tensors whose extents overlap. `gap` is the distance in bytes from the output's first
 * element to the other tensor's. */
__attribute__((noinline)) static opdock_status check_pair(const struct call *call,
                                                          const opdock_device *device,
                                                          uint32_t index, uint32_t other,
                                                          int64_t gap) {
    const opdock_arg *out = &call->args[index];
    const opdock_arg *arg = &call->args[other];
    if (!arg->count || is_fresh(call, index) || is_fresh(call, other) ||
        (is_opaque(device) && call->spaces[index] != call->spaces[other]))
        return OPDOCK_OK;
    if (!device && out->value.tag == OPDOCK_TAG_TENSOR &&
        out->value.as.tensor->device.type > OPDOCK_DL_CPU)
        return OPDOCK_OK; /* only its device knows whether `data` is an address or a handle */
    bool may_be_same = call->op->params[index].in_place >> other & 1;
    if (may_be_same && gap == 0 && same_view(out, arg))
        return OPDOCK_OK;
    enum overlap overlap =
        overlap_between(out, arg, gap + call->extents[other].high - call->extents[index].low);
    if (overlap == DISJOINT)
        return OPDOCK_OK;
    return FAIL(OPDOCK_ERROR_VALUE, "%s: %s %s %s%s", NAMES,
                overlap == UNPROVEN ? "cannot be shown not to overlap" : "overlaps",
                call->op->params[other].name, may_be_same ? ", and is not exactly it" : "");
}

static inline opdock_status check_overlap(const struct call *call, const opdock_device *device,
                                          uint32_t index) {
    const opdock_arg *out = &call->args[index];
    enum overlap within = out->dense ? DISJOINT : overlap_within(out);
    if (within != DISJOINT)
        return FAIL(OPDOCK_ERROR_VALUE, "%s: %s %s itself", NAMES,
                    within == UNPROVEN ? "cannot be shown not to overlap" : "overlaps");
    const struct extent *own = &call->extents[index];
    for (uint32_t rest = (call->tensors | call->packed) & ~(1U << index); rest; rest &= rest - 1) {
        uint32_t other = (uint32_t)__builtin_ctz(rest);
        const struct extent *extent = &call->extents[other];
        int64_t gap = (int64_t)((uintptr_t)call->args[other].first - (uintptr_t)out->first);
        if (gap <= own->high - extent->low && gap >= own->low - extent->high)
            TRY(check_pair(call, device, index, other, gap));
    }
    return OPDOCK_OK;
}

/* Fails for the first tensor whose type the op does not declare. */
__attribute__((cold)) static opdock_status wrong_type(const struct call *call) {
    const uint64_t types = call->op->def.types;
    uint32_t index = 0;
    while (!(call->tensors >> index & 1) || (types >> call->args[index].type & 1))
        index++;
    return FAIL(OPDOCK_ERROR_TYPE, "%s: %s cannot be %s", NAMES,
                opdock_type_name(call->args[index].type));
}

__attribute__((always_inline)) static inline opdock_status
check_output(struct call *call, const opdock_device *device, uint32_t output, bool needed) {
    const uint32_t index = call->op->outputs[output];
    const opdock_shape *shape = &call->outputs[output];
    if ((uint32_t)shape->type >= OPDOCK_TYPE_END || !(call->op->def.types >> shape->type & 1) ||
        (uint32_t)shape->ndim > OPDOCK_MAX_RANK)
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: the op inferred no valid %s", NAMES);
    if (call->tensors >> index & 1)
        return check_shape(call, index, shape);
    return needed ? create_fresh_output(call, device, index, output) : OPDOCK_OK;
}

__attribute__((noinline)) static opdock_status
check_special_output(struct call *call, uint32_t output, enum intent intent) {
    const uint32_t index = call->op->outputs[output];
    const opdock_arg *arg = &call->args[index];
    const uint64_t traits = call->op->params[index].traits;
    opdock_shape *shape = &call->outputs[output];
    if (traits & OPDOCK_UPDATED) {
        shape->type = arg->type;
        shape->ndim = arg->ndim;
        memcpy(shape->shape, arg->shape, (size_t)arg->ndim * sizeof *arg->shape);
        return OPDOCK_OK;
    }
    if (!(traits & OPDOCK_CONDITIONAL))
        return call_infer_packed(call, index, intent);
    if (arg->value.tag == OPDOCK_TAG_ABSENT && shape->type == OPDOCK_TYPE_COUNT) {
        shape->ndim = 0;
        return OPDOCK_OK;
    }
    if (arg->value.tag == OPDOCK_TAG_ABSENT && intent == RUNNING)
        return wrong_tag(call, index);
    return check_output(call, call->device, output, true);
}

opdock_status call_validate(struct call *call, const opdock_device *device, const opdock_op *op,
                            const opdock_value *args, uint32_t count, enum intent intent) {
    NEED(op);
    if (count)
        NEED(args);
    /* The job is set field by field, since GCC clears a struct of this size with a slow string
     * instruction. */
    opdock_job *job = &call->job;
    job->size = sizeof *job;
    job->arg_count = op->info.param_count;
    job->args = call->args;
    job->host = &host_services;
    job->data = op->def.data;
    job->native = job->state = job->stream = job->scratch = job->link = job->frame = NULL;
    job->group = NULL;
    call->comm = NULL;
    job->flags = job->driver_flags = NULL;
    job->parallel = NULL;
    call->op = op;
    call->device = device;
    call->revision = call->packed = 0;
    call->types = 0;
    call->empty = !op->collective; /* the other ranks may have elements */
    TRY(read_args(call, device, args, count, intent));
    if (call->types & ~op->def.types)
        return wrong_type(call);
    if (op->collective)
        TRY(read_group(call, device));
    opdock_status status = op->def.infer(&call->job, call->outputs);
    if (status != OPDOCK_OK)
        return WRAP_FAILURE(status, "%s", op->def.name);
    for (uint32_t output = 0; output < op->output_count; output++) {
        uint32_t index = op->outputs[output];
        if (op->special_outputs >> index & 1)
            TRY(check_special_output(call, output, intent));
        else
            TRY(check_output(call, device, output,
                             !(op->params[index].takes & OPDOCK_TAKES(OPDOCK_TAG_ABSENT))));
        if (call->args[index].count) {
            call->empty = false;
            TRY(check_overlap(call, device, index));
        }
    }
    call->type = call->tensors ? call->args[__builtin_ctz(call->tensors)].type : OPDOCK_BOOL;
    uint32_t revision = op->def.revision ? op->def.revision(&call->job) : 0;
    call->revision = revision > call->revision ? revision : call->revision;
    return OPDOCK_OK;
}
