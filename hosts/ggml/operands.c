/* Describes ggml's tensors, views of them, and numbers as the arguments of calls. */
#include "plan.h"

opdock_type type_of(enum ggml_type type) {
    switch (type) {
    case GGML_TYPE_F32: return OPDOCK_F32;
    case GGML_TYPE_F16: return OPDOCK_F16;
    case GGML_TYPE_BF16: return OPDOCK_BF16;
    case GGML_TYPE_I16: return OPDOCK_I16;
    case GGML_TYPE_I32: return OPDOCK_I32;
    case GGML_TYPE_I64: return OPDOCK_I64;
    default: return OPDOCK_TYPE_COUNT;
    }
}

struct operand absent(void) {
    return (struct operand){.value.tag = OPDOCK_TAG_ABSENT};
}

struct operand invalid(void) {
    return (struct operand){.invalid = true};
}

struct operand integer(int64_t number) {
    return (struct operand){.value = opdock_int_value(number)};
}

struct operand real(float number) {
    return (struct operand){.value = opdock_float_value((double)number)};
}

struct operand boolean(bool truth) {
    return (struct operand){.value = opdock_bool_value(truth)};
}

struct operand choice(int index) {
    return (struct operand){.value = opdock_enum_value(index)};
}

struct operand contiguous(void *memory, size_t offset, opdock_type type, int rank,
                          const int64_t *shape) {
    struct operand made = {.value.tag = OPDOCK_TAG_TENSOR,
                           .invalid = type == OPDOCK_TYPE_COUNT,
                           .memory = memory,
                           .offset = offset,
                           .type = type,
                           .rank = rank};
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; stride *= shape[axis--]) {
        made.shape[axis] = shape[axis];
        made.strides[axis] = stride;
    }
    return made;
}

struct operand view(const struct builder *builder, const ggml_tensor *tensor, int rank) {
    if (!tensor)
        return absent();
    const int64_t *ne = tensor->ne;
    struct operand made = contiguous(NULL, 0, type_of(tensor->type), GGML_MAX_DIMS,
                                     (int64_t[]){ne[3], ne[2], ne[1], ne[0]});
    if (made.invalid)
        return made;
    const size_t element = (size_t)opdock_type_size(made.type);
    for (int axis = 0; axis < GGML_MAX_DIMS; axis++) {
        const size_t bytes = tensor->nb[GGML_MAX_DIMS - 1 - axis];
        if (made.shape[axis] == 1)
            continue;
        made.strides[axis] = (int64_t)(bytes / element);
        made.invalid |= bytes % element != 0;
    }
    if (!builder->probing) {
        const struct buffer *buffer = buffer_of(builder->device, tensor);
        if (weight_of(builder->device, tensor)) {
            made.memory = weight_plain(builder->device, root_of(tensor));
            made.offset = tensor->view_src ? tensor->view_offs : 0;
        } else if (buffer) {
            made.memory = buffer->memory;
            made.offset = offset_in(buffer, tensor);
        }
        made.invalid |= !made.memory;
    }
    return with_rank(made, rank);
}

/* Whether a quantised tensor that has no memory yet will be packed, once it is written. */
static bool will_be_packed(const struct device *device, const ggml_tensor *tensor) {
    return ggml_is_quantized(tensor->type) && tensor->op == GGML_OP_NONE && !tensor->data &&
           (!tensor->buffer || tensor->buffer->buft == &device->buffer_type);
}

struct operand weight_or_view(const struct builder *builder, const ggml_tensor *tensor, int rank) {
    if (!tensor || tensor->view_src || (tensor->ne[2] > 1 ? 3 : 2) != rank)
        return view(builder, tensor, rank);
    const struct weight *weight = weight_of(builder->device, tensor);
    if (weight)
        return (struct operand){.value = opdock_packed_value(&weight->packed)};
    if (builder->probing && will_be_packed(builder->device, tensor))
        return (struct operand){.value.tag = OPDOCK_TAG_PACKED, .weight = tensor};
    return view(builder, tensor, rank);
}

static bool is_tensor(const struct operand *operand) {
    return operand->value.tag == OPDOCK_TAG_TENSOR;
}

struct operand with_rank(struct operand operand, int rank) {
    while (operand.rank > rank) {
        operand.invalid |= operand.shape[0] != 1;
        operand = index_along(operand, 0, 0);
    }
    return operand;
}

struct operand slice(struct operand operand, int axis, int64_t start, int64_t length) {
    if (is_tensor(&operand)) {
        operand.invalid |= start + length > operand.shape[axis];
        operand.offset += (size_t)(start * operand.strides[axis] * opdock_type_size(operand.type));
        operand.shape[axis] = length;
    }
    return operand;
}

struct operand index_along(struct operand operand, int axis, int64_t index) {
    if (is_tensor(&operand)) {
        operand = slice(operand, axis, index, 1);
        for (operand.rank--; axis < operand.rank; axis++)
            operand = swap_axes(operand, axis, axis + 1);
    }
    return operand;
}

struct operand swap_axes(struct operand operand, int first, int second) {
    struct operand swapped = operand;
    swapped.shape[first] = operand.shape[second];
    swapped.shape[second] = operand.shape[first];
    swapped.strides[first] = operand.strides[second];
    swapped.strides[second] = operand.strides[first];
    return swapped;
}
