/* Writes a call as a case, the text that case_parse.c reads. */
#include "args/args.h"

#include <opdock/sdk/hash.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { KEPT_ALIGNMENT = 16 }; /* a smaller alignment may affect which kernel accepts */

/* Returns the distance in elements from an aligned address to the tensor's lowest element. */
static int64_t offset_of(const struct call *call, uint32_t index) {
    const opdock_arg *arg = &call->args[index];
    const uintptr_t lowest = (uintptr_t)arg->first + (uintptr_t)call->extents[index].low;
    return (int64_t)(lowest % KEPT_ALIGNMENT) / opdock_type_size(arg->type);
}

/* Returns the input that an output overwrites in place, or -1. */
static int64_t alias_of(const struct call *call, uint32_t index) {
    const opdock_arg *out = &call->args[index];
    for (uint32_t rest = call->op->params[index].in_place & call->tensors; rest; rest &= rest - 1) {
        const int input = __builtin_ctz(rest);
        if (call->args[input].first == out->first &&
            (!call->opaque || call->spaces[input] == call->spaces[index]))
            return input;
    }
    return -1;
}

static void format_tensor(opdock_text *text, const struct call *call, uint32_t index) {
    const opdock_arg *arg = &call->args[index];
    opdock_text_add(text, "%s[", opdock_type_name(arg->type));
    for (int32_t axis = 0; axis < arg->ndim; axis++)
        opdock_text_add(text, "%s%" PRId64, axis ? "," : "", arg->shape[axis]);
    opdock_text_add(text, "]");
    for (int32_t axis = 0; axis < arg->ndim && !arg->dense; axis++)
        opdock_text_add(text, "%c%" PRId64, axis ? ',' : ':', arg->strides[axis]);
    if (offset_of(call, index))
        opdock_text_add(text, "+%" PRId64, offset_of(call, index));
}

static void format_real(opdock_text *text, double value) {
    char digits[40];
    snprintf(digits, sizeof digits, "%.9g", value);
    char *comma = strchr(digits, ','); /* the decimal mark of the host's locale */
    if (comma)
        *comma = '.';
    opdock_text_add(text, "%s%s", digits, digits[strspn(digits, "-0123456789")] ? "" : ".0");
}

static void format_value(opdock_text *text, const struct call *call, uint32_t index) {
    const opdock_value value = call->args[index].value;
    if (value.tag == OPDOCK_TAG_TENSOR && alias_of(call, index) >= 0)
        opdock_text_add(text, "%s", call->op->params[alias_of(call, index)].name);
    else if (value.tag == OPDOCK_TAG_TENSOR)
        format_tensor(text, call, index);
    else if (value.tag == OPDOCK_TAG_PACKED)
        opdock_text_add(text, "%.*s", (int)sizeof value.as.packed->origin, value.as.packed->origin);
    else if (value.tag == OPDOCK_TAG_BOOL)
        opdock_text_add(text, "%s", value.as.i ? "true" : "false");
    else if (value.tag == OPDOCK_TAG_INT)
        opdock_text_add(text, "%" PRId64, value.as.i);
    else if (value.tag == OPDOCK_TAG_UINT)
        opdock_text_add(text, "%" PRIu64, value.as.u);
    else if (value.tag == OPDOCK_TAG_ENUM)
        opdock_text_add(text, "%s", call->op->params[index].choices[value.as.i]);
    else if (value.tag == OPDOCK_TAG_COMM)
        opdock_text_add(text, "%d", call->job.group->ranks);
    else
        format_real(text, value.as.f);
}

/* An output is never a default, since the caller may have chosen its dtype or shape. But a packed
 * one follows from the rest of the call. */
static bool is_default(const struct call *call, uint32_t index) {
    const opdock_value preset = call->op->params[index].preset;
    const opdock_value value = call->args[index].value;
    return (value.tag == preset.tag && value.as.u == preset.as.u) ||
           (value.tag == OPDOCK_TAG_PACKED && call->op->params[index].role == OPDOCK_OUTPUT);
}

void case_format(opdock_text *text, const struct call *call) {
    bool in_order = true;
    opdock_text_add(text, "%s", call->op->def.name);
    for (uint32_t i = 0; i < call->job.arg_count; i++) {
        const opdock_param *param = &call->op->params[i];
        const bool is_comm = call->op->collective && i == call->op->comm;
        const bool omitted = is_default(call, i);
        in_order &= is_comm ||
                    (!omitted && (param->role == OPDOCK_INPUT || (param->traits & OPDOCK_UPDATED)));
        if (omitted)
            continue;
        if (in_order && !is_comm)
            opdock_text_add(text, " ");
        else
            opdock_text_add(text, " %s=", param->name);
        format_value(text, call, i);
    }
}

static uint64_t mix(uint64_t hash, int64_t value) {
    hash = (hash ^ (uint64_t)value) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 32;
}

uint64_t call_signature(const struct call *call) {
    uint64_t hash = mix(1, call->op->index);
    for (uint32_t i = 0; i < call->job.arg_count; i++) {
        const opdock_arg *arg = &call->args[i];
        const uint32_t tag = arg->value.tag;
        hash = mix(hash, tag);
        if (tag == OPDOCK_TAG_TENSOR) {
            hash = mix(mix(hash, arg->type << 8 | (uint32_t)arg->ndim), alias_of(call, i));
            hash = mix(hash, offset_of(call, i));
            for (int32_t axis = 0; axis < arg->ndim; axis++)
                hash = mix(mix(hash, arg->shape[axis]), arg->dense ? 0 : arg->strides[axis]);
        } else if (tag == OPDOCK_TAG_PACKED) {
            hash = opdock_hash(hash, arg->value.as.packed->origin,
                               sizeof arg->value.as.packed->origin);
        } else if (tag == OPDOCK_TAG_COMM) {
            hash = mix(hash, call->job.group->ranks);
        } else if (tag != OPDOCK_TAG_FLOAT && !(call->op->params[i].takes & OPDOCK_TAKES_TENSOR)) {
            hash = mix(hash, arg->value.as.i);
        }
    }
    return hash;
}
