#include "plain.h"

#include "common/exact.h"

#include <opdock/sdk/integers.h>
#include <opdock/sdk/pointwise.h>

#include <math.h>

const uint32_t part_positions[PARTS] = {OPDOCK_PACK_WEIGHT, OPDOCK_PACK_SCALE, OPDOCK_PACK_OFFSET,
                                        OPDOCK_PACK_SUPER_SCALE, OPDOCK_PACK_SUPER_OFFSET};

void plain_lay_out(struct plain_weight *plain, opdock_weight weight, char *first) {
    static const int64_t unit_stride = 1;
    const opdock_encoding *encoding = &weight.encoding;
    const opdock_type types[PARTS] = {encoding->value, encoding->scale, encoding->offset,
                                      encoding->super_scale, encoding->super_offset};
    const int64_t shares[PARTS] = {1, encoding->group, encoding->group, OPDOCK_SUPER_GROUP,
                                   OPDOCK_SUPER_GROUP};
    *plain = (struct plain_weight){.weight = weight};
    for (enum part part = VALUES; part < PARTS; part++) {
        opdock_arg *arg = &plain->parts[part];
        if (types[part] == OPDOCK_TYPE_COUNT)
            continue;
        *arg = (opdock_arg){.value.tag = OPDOCK_TAG_TENSOR,
                            .first = first ? first + plain->bytes : NULL,
                            .shape = &arg->count,
                            .strides = &unit_stride,
                            .count = weight.matrices * weight.rows * weight.depth / shares[part],
                            .ndim = 1,
                            .type = types[part],
                            .dense = true};
        plain->bytes += round_up(arg->count * opdock_type_size(arg->type), sizeof(double));
    }
}

void plain_view(struct plain_weight *plain, const opdock_arg *arg) {
    if (opdock_is_tensor(arg))
        *plain = (struct plain_weight){.weight = opdock_weight_of(arg), .parts[VALUES] = *arg};
    else
        plain_lay_out(plain, opdock_weight_of(arg), arg->first);
}

static long double part_at(const struct plain_weight *plain, enum part part, int64_t index,
                           int64_t share, long double absent) {
    const opdock_arg *arg = &plain->parts[part];
    return opdock_is_tensor(arg) ? exact_read(arg, arg, index / share) : absent;
}

struct plain_value plain_read(const struct plain_weight *plain, int64_t index) {
    const int64_t group = plain->weight.encoding.group;
    const long double scaled = part_at(plain, VALUES, index, 1, 0) *
                               part_at(plain, SCALES, index, group, 1) *
                               part_at(plain, SUPER_SCALES, index, OPDOCK_SUPER_GROUP, 1);
    const long double offset = part_at(plain, OFFSETS, index, group, -0.0L) *
                               part_at(plain, SUPER_OFFSETS, index, OPDOCK_SUPER_GROUP, 1);
    return (struct plain_value){scaled + offset, fabsl(scaled) + fabsl(offset)};
}

bool plain_is_near(const struct plain_weight *plain, int64_t index, long double got,
                   opdock_type type) {
    const struct plain_value right = plain_read(plain, index);
    const double epsilon =
        plain->weight.encoding.group ? 2 * exact_epsilon(exact_working_type(type)) : 0;
    return exact_is_near(got, right.value, epsilon * right.size, type);
}
