/* Buffers on a device. A weight is packed as it is written, and reads as if it were not. */
#include "plan.h"

enum { ALIGNMENT = 256 };

atomic_uint_fast64_t generation;

struct buffer *buffer_of(const struct device *device, const ggml_tensor *tensor) {
    ggml_backend_buffer_t buffer = root_of(tensor)->buffer;
    return tensor->data && buffer && buffer->buft == &device->buffer_type ? buffer->context : NULL;
}

static void note_result(struct device *device, bool succeeded) {
    if (!succeeded)
        device->lost_data = true;
}

static bool transfer(const struct buffer *buffer, opdock_direction direction, size_t offset,
                     const void *host, size_t size) {
    return succeeds(ops.api->transfer(buffer->device->handle, direction, buffer->memory, offset,
                                      (void *)host, size, NULL));
}

static void free_buffer(ggml_backend_buffer_t ggml_buffer) {
    struct buffer *buffer = ggml_buffer->context;
    generation++;
    for (struct weight *next = buffer->weights; next;) {
        struct weight *weight = next;
        next = weight->next;
        weight_clear(buffer->device, weight);
        free(weight);
    }
    succeeds(ops.api->release(buffer->device->handle, buffer->memory));
    free(buffer);
}

static void *get_base(ggml_backend_buffer_t ggml_buffer) {
    return ((struct buffer *)ggml_buffer->context)->base;
}

static void get_tensor(ggml_backend_buffer_t ggml_buffer, const ggml_tensor *tensor, void *data,
                       size_t offset, size_t size) {
    const struct buffer *buffer = ggml_buffer->context;
    note_result(
        buffer->device,
        weight_of(buffer->device, tensor)
            ? weight_read(buffer->device, root_of(tensor), data,
                          (tensor->view_src ? tensor->view_offs : 0) + offset, size)
            : transfer(buffer, OPDOCK_TO_HOST, offset_in(buffer, tensor) + offset, data, size));
}

/* Puts a packed tensor back into ggml's layout, so that a part of it can be written. */
static bool restore(const struct buffer *buffer, const ggml_tensor *root) {
    const size_t size = ggml_nbytes(root);
    void *bytes = malloc(size);
    const bool restored = bytes && weight_read(buffer->device, root, bytes, 0, size) &&
                          transfer(buffer, OPDOCK_TO_DEVICE, offset_in(buffer, root), bytes, size);
    free(bytes);
    return restored;
}

static void set_tensor(ggml_backend_buffer_t ggml_buffer, ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size) {
    struct buffer *buffer = ggml_buffer->context;
    struct weight *weight = weight_of(buffer->device, tensor);
    const bool is_whole = !tensor->view_src && size == ggml_nbytes(tensor);
    const bool is_weight = ggml_buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
    const bool packs = is_whole && (ggml_is_quantized(tensor->type)
                                        ? ggml_buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE
                                        : is_weight && tensor->ne[1] > 1);
    if (weight && !is_whole)
        note_result(buffer->device, restore(buffer, root_of(tensor)));
    if (weight)
        weight_clear(buffer->device, weight);
    if (weight || packs || is_weight)
        generation++;
    if (!packs || !weight_pack(buffer, tensor, data))
        note_result(buffer->device, transfer(buffer, OPDOCK_TO_DEVICE,
                                             offset_in(buffer, tensor) + offset, data, size));
}

/* The host writes one row, which the device repeats. */
static void clear(ggml_backend_buffer_t ggml_buffer, uint8_t value) {
    const struct buffer *buffer = ggml_buffer->context;
    struct device *device = buffer->device;
    const int64_t rows = (int64_t)(round_up(ggml_buffer->size, ALIGNMENT) / ALIGNMENT);
    const struct operand all =
        contiguous(buffer->memory, 0, OPDOCK_U8, 2, (int64_t[]){rows, ALIGNMENT});
    uint8_t row[ALIGNMENT];
    memset(row, value, sizeof row);
    generation += buffer->weights != NULL;
    for (struct weight *weight = buffer->weights; weight; weight = weight->next)
        weight_clear(device, weight);
    bool cleared = transfer(buffer, OPDOCK_TO_DEVICE, 0, row, sizeof row);
    if (cleared && CALL_NOW(device, copy, [OPDOCK_COPY_SRC] = slice(all, 0, 0, 1),
                            [OPDOCK_COPY_OUT] = slice(all, 0, 1, rows - 1)) == OPDOCK_OK)
        return;
    for (int64_t i = 1; cleared && i < rows; i++) /* A vendor's device need not copy bytes. */
        cleared = transfer(buffer, OPDOCK_TO_DEVICE, (size_t)i * sizeof row, row, sizeof row);
    note_result(device, cleared);
}

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    static const struct ggml_backend_buffer_i interface = {.free_buffer = free_buffer,
                                                           .get_base = get_base,
                                                           .set_tensor = set_tensor,
                                                           .get_tensor = get_tensor,
                                                           .clear = clear};
    struct device *device = type->context;
    struct buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer ||
        !succeeds(ops.api->allocate(device->handle, round_up(size, ALIGNMENT), &buffer->memory))) {
        free(buffer);
        return NULL;
    }
    buffer->device = device;
    buffer->base =
        device->info->traits & OPDOCK_OPAQUE_BUFFERS ? (char *)ALIGNMENT : buffer->memory;
    return ggml_backend_buffer_init(type, interface, buffer, size);
}

static const char *get_name(ggml_backend_buffer_type_t type) {
    return ((const struct device *)type->context)->name;
}

static size_t get_alignment(ggml_backend_buffer_type_t type) {
    (void)type;
    return ALIGNMENT;
}

static size_t get_max_size(ggml_backend_buffer_type_t type) {
    opdock_memory_info memory = {.largest = SIZE_MAX};
    ops.api->memory_describe(((const struct device *)type->context)->handle, &memory);
    return memory.largest / ALIGNMENT * ALIGNMENT;
}

/* Floats get no more room, and are packed only if they need none. */
static size_t get_alloc_size(ggml_backend_buffer_type_t type, const ggml_tensor *tensor) {
    opdock_packed packed;
    const bool packs =
        ggml_is_quantized(tensor->type) && weight_describe(type->context, tensor, &packed);
    return MAX(ggml_nbytes(tensor), packs ? (size_t)packed.bytes : 0);
}

const struct ggml_backend_buffer_type_i buffer_type_interface = {.get_name = get_name,
                                                                 .alloc_buffer = alloc_buffer,
                                                                 .get_alignment = get_alignment,
                                                                 .get_max_size = get_max_size,
                                                                 .get_alloc_size = get_alloc_size};
