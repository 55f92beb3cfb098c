/* The reference's format, reference/plain: the tensors that a weight was packed from, each in
 * row-major order and in its own dtype, one after another. */
#ifndef OPDOCK_OPS_WEIGHTS_PLAIN_H
#define OPDOCK_OPS_WEIGHTS_PLAIN_H

#include <opdock/sdk/linear.h>

enum part { VALUES, SCALES, OFFSETS, SUPER_SCALES, SUPER_OFFSETS, PARTS };

/* The position of each part among the arguments of pack. */
extern const uint32_t part_positions[PARTS];

/* A weight in host memory. Its parts point into this struct, so it must not be copied. */
struct plain_weight {
    opdock_weight weight;
    opdock_arg parts[PARTS]; /* an absent one has no tag */
    int64_t bytes;
};

/* Lays the parts out from `first`, which may be NULL to learn only the size. */
void plain_lay_out(struct plain_weight *plain, opdock_weight weight, char *first);
/* For an argument that is a tensor, or is packed in this format. */
void plain_view(struct plain_weight *plain, const opdock_arg *arg);

struct plain_value {
    long double value;
    long double size; /* the sum of its two terms' sizes, which bounds its rounding errors */
};

struct plain_value plain_read(const struct plain_weight *plain, int64_t index);
/* Whether `got`, of that type, is close enough to the value. One with no scale and no offset must
 * be rounded exactly. */
bool plain_is_near(const struct plain_weight *plain, int64_t index, long double got,
                   opdock_type type);

#endif
