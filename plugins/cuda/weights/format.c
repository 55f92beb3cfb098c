#include "format.h"

#include <opdock/sdk/pointwise.h>

enum { PLANE_ALIGNMENT = 64, WHOLE_ROW_SHIFT = 62 };

static enum coding coding_of(const opdock_encoding *encoding) {
    if (opdock_is_float(encoding->value))
        return ROW_MAJOR;
    if (opdock_is_fp8(encoding->value))
        return encoding->value == OPDOCK_F8E4M3 ? E4M3 : E5M2;
    return encoding->bits == 8 ? BITS_8 : (enum coding)(BITS_4 + encoding->bits - 4);
}

static struct factor_plane factor_plane(opdock_type scale, opdock_type offset, int64_t group,
                                        int64_t depth) {
    struct factor_plane plane = {.shift = WHOLE_ROW_SHIFT, .scale = scale, .offset = offset};
    plane.offsets_start = TILE_ROWS * opdock_type_size(scale);
    plane.record_bytes = plane.offsets_start + TILE_ROWS * opdock_type_size(offset);
    plane.records = plane.record_bytes && group ? depth / group : 0;
    if (plane.records > 1)
        plane.shift = opdock_ceil_log2(group);
    return plane;
}

/* Returns the bytes of all planes. In a plan `first` is a placeholder, which may be NULL. */
static int64_t lay_out(struct planes *planes, const opdock_weight *weight, const char *first) {
    const opdock_encoding *encoding = &weight->encoding;
    *planes = (struct planes){
        .values = (char *)first,
        .matrices = weight->matrices,
        .rows = weight->rows,
        .depth = weight->depth,
        .tiles = divide_up(weight->rows, TILE_ROWS),
        .chunks = divide_up(weight->depth, CHUNK_DEPTH),
        .row_stride = weight->depth * opdock_type_size(encoding->value),
        .coding = coding_of(encoding),
        .value = encoding->value,
        .bits = encoding->bits,
        .groups = factor_plane(encoding->scale, encoding->offset, encoding->group, weight->depth),
        .supers = factor_plane(encoding->super_scale, encoding->super_offset, OPDOCK_SUPER_GROUP,
                               weight->depth)};
    const int64_t tiles = planes->matrices * planes->tiles;
    int64_t bytes = planes->coding == ROW_MAJOR
                        ? planes->matrices * planes->rows * planes->row_stride
                        : tiles * planes->chunks * CHUNK_BYTES_PER_BIT * planes->bits;
    struct factor_plane *const factors[] = {&planes->groups, &planes->supers};
    for (int i = 0; i < 2 && factors[i]->records; i++) {
        bytes = round_up(bytes, PLANE_ALIGNMENT);
        factors[i]->first = (char *)((uintptr_t)first + (uint64_t)bytes);
        bytes += tiles * factors[i]->records * factors[i]->record_bytes;
    }
    if (keeps_largest_scale(planes)) {
        planes->largest_scale = (float *)((uintptr_t)first + (uint64_t)bytes);
        bytes += (int64_t)sizeof(float);
    }
    return bytes;
}

struct planes planes_of(const opdock_arg *weight) {
    const opdock_weight described = opdock_weight_of(weight);
    struct planes planes;
    lay_out(&planes, &described, weight->first);
    if (planes.rows <= 1) /* so that no address, even of a row that is not read, is unaligned */
        planes.row_stride = 0;
    else if (opdock_is_tensor(weight))
        planes.row_stride = weight->strides[weight->ndim - 2] * opdock_type_size(weight->type);
    return planes;
}

static void advance(char **pointer, int64_t bytes) {
    *pointer = (char *)((uintptr_t)*pointer + (uint64_t)bytes);
}

struct planes planes_from_row(struct planes planes, int64_t row) {
    const int64_t tile = row / TILE_ROWS;
    advance(&planes.values, planes.coding == ROW_MAJOR
                                ? row * planes.row_stride
                                : tile * planes.chunks * CHUNK_BYTES_PER_BIT * planes.bits);
    advance(&planes.groups.first, tile * planes.groups.records * planes.groups.record_bytes);
    advance(&planes.supers.first, tile * planes.supers.records * planes.supers.record_bytes);
    planes.rows -= row;
    planes.tiles = divide_up(planes.rows, TILE_ROWS);
    return planes;
}

static const char *measure(const opdock_packed *packed, int64_t *bytes) {
    const opdock_weight weight = opdock_packed_weight(packed);
    struct planes planes;
    *bytes = lay_out(&planes, &weight, NULL);
    return NULL;
}

const opdock_format fragments_format = {sizeof fragments_format, "fragments", measure};
