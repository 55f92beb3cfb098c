/* Lays out the format xpu/planes. */
#include "format.h"

#include "weights_planes_h.h"
#include "weights_read_cl.h"

#include <opdock/sdk/linear.h>

enum { WHOLE_ROW = 62 };       /* the shift for a group of K values */
enum { PLANE_ALIGNMENT = 32 }; /* a sector, so that a scale and its offset arrive together */

const char *add_weight_sources(opdock_text *source, const struct variant *variant,
                               const opdock_job *job) {
    add_run_sources(source, variant, job);
    opdock_text_add(source, "%s%s", weights_planes_h, weights_read_cl);
    return NULL;
}

int32_t chunk_length(const struct weight *weight) {
    return weight->bits < 8 ? NIBBLE_CHUNK : weight->bits == 8 ? VECTOR_BYTES : RUN;
}

bool holds_f64(const struct weight *weight) {
    bool found = weight->values.type == OPDOCK_F64;
    for (int which = 0; which < FACTORS; which++)
        found |= weight->factors[which].type == OPDOCK_F64;
    return found;
}

/* Appends the plane or planes of a scale and its offset, whose types are set. */
static void add_pair(struct planes *planes, struct factors *pair, const opdock_weight *shape,
                     int64_t group) {
    const int64_t bands = divide_up(shape->matrices * shape->rows, BAND);
    const int64_t sizes[] = {opdock_type_size(pair[0].type), opdock_type_size(pair[1].type)};
    const bool interleaved = sizes[0] == sizes[1];
    for (int i = 0; i < 2; i++) {
        if (!sizes[i])
            continue;
        pair[i].shift = group == shape->depth ? WHOLE_ROW : (uint32_t)opdock_ceil_log2(group);
        pair[i].step = BAND * sizes[i] * (interleaved ? 2 : 1);
        pair[i].band = shape->depth / group * pair[i].step;
        if (interleaved && i) {
            pair[i].start = pair[0].start + BAND * sizes[0];
        } else {
            pair[i].start = round_up(planes->bytes, PLANE_ALIGNMENT);
            planes->bytes = pair[i].start + bands * pair[i].band;
        }
    }
}

static struct weight plain_weight(const opdock_encoding *encoding) {
    return (struct weight){.factors = {[SCALE] = {.type = encoding->scale},
                                       [OFFSET] = {.type = encoding->offset},
                                       [SUPER_SCALE] = {.type = encoding->super_scale},
                                       [SUPER_OFFSET] = {.type = encoding->super_offset}},
                           .bits = (uint32_t)encoding->bits,
                           .zero = encoding->value == OPDOCK_I8 ? 1U << (encoding->bits - 1) : 0};
}

struct planes planes_of(const opdock_packed *packed) {
    const opdock_weight shape = opdock_packed_weight(packed);
    const opdock_encoding *encoding = &shape.encoding;
    struct planes planes = {.weight = plain_weight(encoding)};
    struct weight *weight = &planes.weight;
    const int64_t rows = shape.matrices * shape.rows;
    const int64_t length = round_up(shape.depth, chunk_length(weight));
    const int64_t high_bits = encoding->bits < 8 ? encoding->bits - 4 : 0;
    weight->values =
        (struct view){0, opdock_type_size(encoding->value),
                      encoding->value == OPDOCK_I8 ? OPDOCK_U8 : encoding->value, true};
    weight->row = length / 8 * (encoding->bits - high_bits);
    weight->high_start = rows * weight->row;
    weight->high_row = length / 8 * high_bits;
    planes.factors_offset = planes.bytes = weight->high_start + rows * weight->high_row;
    add_pair(&planes, &weight->factors[SCALE], &shape, encoding->group);
    add_pair(&planes, &weight->factors[SUPER_SCALE], &shape, OPDOCK_SUPER_GROUP);
    return planes;
}

struct weight weight_of(const opdock_arg *arg) {
    if (is_packed(arg))
        return planes_of(arg->value.as.packed).weight;
    const opdock_weight shape = opdock_weight_of(arg);
    struct weight weight = plain_weight(&shape.encoding);
    weight.values = view_of(arg);
    weight.values.start = 0;
    weight.row = stride_from_end(arg, 2);
    return weight;
}

static const char *measure(const opdock_packed *packed, int64_t *bytes) {
    *bytes = planes_of(packed).bytes;
    return NULL;
}

const opdock_format planes_format = {sizeof planes_format, "planes", measure};
