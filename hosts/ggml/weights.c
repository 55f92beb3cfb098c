/* Packs ggml's weights, and reads them back. */
#include "blocks.h"
#include "plan.h"

#include <pthread.h>

enum { VALUES, SCALES, OFFSETS, D, D_OFFSET, PLANES, PLANE_ALIGNMENT = 256 };
enum { PIECE_VALUES = 1 << 21 };

/* A weight's planes, one after another. Floats have only the first. */
struct staging {
    struct operand planes[PLANES];
    size_t block_bytes[PLANES]; /* that one block has in each */
    size_t bytes;
};

static size_t blocks_in(const ggml_tensor *tensor) {
    return ggml_nbytes(tensor) / ggml_type_size(tensor->type);
}

static int rank_of(const ggml_tensor *tensor) {
    return tensor->ne[2] > 1 ? 3 : 2;
}

/* An element of it stands for `span` values of a row. */
static struct operand plane(const ggml_tensor *tensor, void *memory, size_t offset,
                            opdock_type type, int64_t span) {
    const int64_t shape[] = {tensor->ne[2], tensor->ne[1], tensor->ne[0] / span};
    return with_rank(contiguous(memory, offset, type, 3, shape), rank_of(tensor));
}

static struct staging lay_out(const ggml_tensor *tensor, void *memory) {
    const struct block_format *format = block_format_of(tensor->type);
    struct staging staging = {.bytes = 0};
    if (!format) {
        staging.planes[VALUES] = plane(tensor, memory, 0, type_of(tensor->type), 1);
        staging.bytes = ggml_nbytes(tensor);
        return staging;
    }
    const opdock_type byte = format->has_offsets ? OPDOCK_U8 : OPDOCK_I8;
    const int64_t block = ggml_blck_size(tensor->type);
    const int64_t spans[PLANES] = {1, format->has_scales ? format->group : 0,
                                   format->has_offsets ? format->group : 0, block,
                                   format->has_offsets ? block : 0};
    for (int i = 0; i < PLANES; i++) {
        const opdock_type type = i < D ? byte : OPDOCK_F16;
        if (!spans[i])
            continue;
        staging.planes[i] = plane(tensor, memory, staging.bytes, type, spans[i]);
        staging.block_bytes[i] = (size_t)(block / spans[i] * opdock_type_size(type));
        staging.bytes += round_up(blocks_in(tensor) * staging.block_bytes[i], PLANE_ALIGNMENT);
    }
    return staging;
}

/* With no `packed`, it only describes the result, in the plan. */
static opdock_status pack(const struct device *device, const ggml_tensor *tensor, void *memory,
                          const opdock_packed *packed, opdock_plan *plan) {
    const struct block_format *format = block_format_of(tensor->type);
    const struct staging staging = lay_out(tensor, memory);
    const struct operand *planes = staging.planes;
    const bool has_scales = format && format->has_scales;
    const struct operand operands[OPDOCK_MAX_PARAMS] = {
        [OPDOCK_PACK_WEIGHT] = planes[VALUES],
        [OPDOCK_PACK_SCALE] = planes[has_scales ? SCALES : D],
        [OPDOCK_PACK_OFFSET] = planes[OFFSETS],
        [OPDOCK_PACK_BITS] = format ? integer(format->bits) : absent(),
        [OPDOCK_PACK_SUPER_SCALE] = has_scales ? planes[D] : absent(),
        [OPDOCK_PACK_SUPER_OFFSET] = planes[D_OFFSET],
        [OPDOCK_PACK_OUT] = {.value = opdock_packed_value(packed)}};
    return packed ? call_now(device, ops.pack, operands)
                  : query(device, ops.pack, operands, NULL, plan);
}

bool weight_describe(const struct device *device, const ggml_tensor *tensor,
                     opdock_packed *packed) {
    const opdock_type type = type_of(tensor->type);
    opdock_plan plan = {.size = sizeof plan};
    if (!(block_format_of(tensor->type) || OPDOCK_TYPE_BIT(type) & OPDOCK_FLOAT_TYPES) ||
        tensor->view_src || tensor->ne[3] != 1 || ggml_is_empty(tensor) ||
        !ggml_is_contiguous(tensor) || pack(device, tensor, NULL, NULL, &plan) != OPDOCK_OK)
        return false;
    *packed = plan.packed;
    return block_format_of(tensor->type) || (size_t)packed->bytes <= ggml_nbytes(tensor);
}

struct weight *weight_of(const struct device *device, const ggml_tensor *tensor) {
    struct weight *weight = buffer_of(device, tensor) ? root_of(tensor)->extra : NULL;
    return weight && weight->is_packed ? weight : NULL;
}

void weight_clear(const struct device *device, struct weight *weight) {
    free(weight->super_scales);
    succeeds(ops.api->release(device->handle, weight->plain));
    *weight = (struct weight){.next = weight->next};
}

/* Writes blocks to the starts of the planes in `host`, and keeps what reading back needs. */
static void split(struct weight *weight, const ggml_tensor *tensor, const uint8_t *bytes,
                  size_t first, size_t count, uint8_t *host) {
    const struct block_format *format = block_format_of(tensor->type);
    const struct staging staging = lay_out(tensor, NULL);
    const struct planes planes = {host, host + staging.planes[SCALES].offset,
                                  host + staging.planes[OFFSETS].offset,
                                  (ggml_fp16_t *)(host + staging.planes[D].offset),
                                  (ggml_fp16_t *)(host + staging.planes[D_OFFSET].offset)};
    split_blocks(tensor->type, bytes + first * ggml_type_size(tensor->type), (int64_t)count,
                 planes);
    if (format->has_scales)
        memcpy(weight->super_scales + first, planes.d, count * sizeof(ggml_fp16_t));
    if (format->has_offsets)
        memcpy(weight->super_scales + blocks_in(tensor) + first, planes.d_offset,
               count * sizeof(ggml_fp16_t));
}

/* Every piece passes through the same few pages of the host's planes, so no others are touched. */
static bool send_in_pieces(const struct device *device, struct weight *weight,
                           const ggml_tensor *tensor, const void *bytes, void *memory) {
    const struct staging staging = lay_out(tensor, NULL);
    const size_t blocks = blocks_in(tensor);
    const size_t piece = PIECE_VALUES / (size_t)ggml_blck_size(tensor->type);
    uint8_t *host = malloc(staging.bytes);
    bool sent = host;
    for (size_t first = 0; sent && first < blocks; first += piece) {
        const size_t count = MIN(piece, blocks - first);
        split(weight, tensor, bytes, first, count, host);
        for (int i = 0; sent && i < PLANES; i++) {
            const size_t start = staging.planes[i].offset, step = staging.block_bytes[i];
            sent =
                !step || !ops.api->transfer(device->handle, OPDOCK_TO_DEVICE, memory,
                                            start + first * step, host + start, count * step, NULL);
        }
    }
    free(host);
    return sent;
}

static bool stage(const struct device *device, struct weight *weight, const ggml_tensor *tensor,
                  const void *bytes, void *memory) {
    const struct block_format *format = block_format_of(tensor->type);
    if (!format)
        return !ops.api->transfer(device->handle, OPDOCK_TO_DEVICE, memory, 0, (void *)bytes,
                                  ggml_nbytes(tensor), NULL);
    const size_t kept = (1 + format->has_offsets) * blocks_in(tensor) * sizeof(ggml_fp16_t);
    if (format->has_scales && !(weight->super_scales = malloc(kept)))
        return false;
    if (!has_host_memory(device))
        return send_in_pieces(device, weight, tensor, bytes, memory);
    split(weight, tensor, bytes, 0, blocks_in(tensor), memory);
    return true;
}

bool weight_pack(struct buffer *buffer, ggml_tensor *tensor, const void *bytes) {
    const struct device *device = buffer->device;
    if (!tensor->extra && (tensor->extra = calloc(1, sizeof(struct weight)))) {
        ((struct weight *)tensor->extra)->next = buffer->weights;
        buffer->weights = tensor->extra;
    }
    struct weight *weight = tensor->extra;
    if (!weight || !weight_describe(device, tensor, &weight->packed))
        return false;
    weight->packed.data = buffer->memory;
    weight->packed.byte_offset = offset_in(buffer, tensor);
    if (has_host_memory(device) && !block_format_of(tensor->type)) {
        weight->is_packed = !pack(device, tensor, (void *)bytes, &weight->packed, NULL);
        return weight->is_packed;
    }
    void *memory = NULL;
    weight->is_packed = !ops.api->allocate(device->handle, lay_out(tensor, NULL).bytes, &memory) &&
                        stage(device, weight, tensor, bytes, memory) &&
                        !pack(device, tensor, memory, &weight->packed, NULL);
    succeeds(ops.api->release(device->handle, memory));
    return weight->is_packed;
}

/* Returns new memory on the device that holds the weight's values, or NULL. */
static void *unpacked(const struct device *device, const ggml_tensor *tensor, opdock_type type) {
    const struct weight *weight = tensor->extra;
    const size_t size = (size_t)(ggml_nelements(tensor) * opdock_type_size(type));
    void *memory = NULL;
    if (succeeds(ops.api->allocate(device->handle, size, &memory)) &&
        succeeds(CALL_NOW(
            device,
            unpack, [OPDOCK_UNPACK_PACKED] = {.value = opdock_packed_value(&weight->packed)},
            [OPDOCK_UNPACK_OUT] = plane(tensor, memory, 0, type, 1))))
        return memory;
    ops.api->release(device->handle, memory);
    return NULL;
}

void *weight_plain(const struct device *device, const ggml_tensor *tensor) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct weight *weight = tensor->extra;
    pthread_mutex_lock(&lock);
    if (!weight->plain)
        weight->plain = unpacked(device, tensor, type_of(tensor->type));
    void *plain = weight->plain;
    pthread_mutex_unlock(&lock);
    return plain;
}

static bool read_blocks(const struct device *device, const ggml_tensor *tensor, void *memory,
                        void *bytes, size_t offset, size_t size) {
    const struct weight *weight = tensor->extra;
    const size_t block_bytes = ggml_type_size(tensor->type);
    const size_t float_bytes = (size_t)ggml_blck_size(tensor->type) * sizeof(float);
    const size_t first = offset / block_bytes;
    const size_t count = (offset + size + block_bytes - 1) / block_bytes - first;
    struct planes known = {0};
    if (weight->super_scales)
        known.d = weight->super_scales + first;
    if (block_format_of(tensor->type)->has_offsets)
        known.d_offset = known.d + blocks_in(tensor);
    float *values = malloc(count * float_bytes);
    uint8_t *blocks = malloc(count * block_bytes);
    const bool has_values =
        values && blocks &&
        succeeds(ops.api->transfer(device->handle, OPDOCK_TO_HOST, memory, first * float_bytes,
                                   values, count * float_bytes, NULL));
    if (has_values) {
        join_blocks(tensor->type, values, (int64_t)count, known, blocks);
        memcpy(bytes, blocks + offset % block_bytes, size);
    }
    free(values);
    free(blocks);
    return has_values;
}

bool weight_read(const struct device *device, const ggml_tensor *tensor, void *bytes, size_t offset,
                 size_t size) {
    const bool has_blocks = block_format_of(tensor->type);
    void *memory = unpacked(device, tensor, has_blocks ? OPDOCK_F32 : type_of(tensor->type));
    const bool was_read =
        memory && (has_blocks ? read_blocks(device, tensor, memory, bytes, offset, size)
                              : succeeds(ops.api->transfer(device->handle, OPDOCK_TO_HOST, memory,
                                                           offset, bytes, size, NULL)));
    ops.api->release(device->handle, memory);
    return was_read;
}
