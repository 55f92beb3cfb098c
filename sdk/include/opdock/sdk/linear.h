/* The sizes and options of a call of linear or linear_qkv, and of its weights, packed or not. */
#ifndef OPDOCK_SDK_LINEAR_H
#define OPDOCK_SDK_LINEAR_H

#include <opdock/plugin.h>
#include <opdock/positions.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A matrix [rows, depth], or a stack of them. A tensor has the encoding of its plain values. */
typedef struct opdock_weight {
    bool packed;
    int32_t ndim;
    int64_t matrices, rows, depth;
    opdock_encoding encoding;
} opdock_weight;

opdock_weight opdock_packed_weight(const opdock_packed *packed);
/* For an argument that is packed, or a tensor of two or three axes. */
opdock_weight opdock_weight_of(const opdock_arg *arg);
/* The bytes that its values, at their bits, and its scales and offsets need. */
int64_t opdock_weight_bytes(const opdock_weight *weight);

/* For pack: whether a value of an integer weight fits its bits, and the error if the `index`th, in
 * row-major order, does not. */
static inline bool opdock_fits_bits(const opdock_encoding *encoding, int value) {
    const int least = encoding->value == OPDOCK_I8 ? -(1 << (encoding->bits - 1)) : 0;
    return value >= least && value < least + (1 << encoding->bits);
}
opdock_status opdock_fail_bits(const opdock_job *job, int64_t index, int value);

typedef struct opdock_linear_call {
    const opdock_arg *x, *weight, *out;
    const opdock_arg *bias, *up, *residual, *norm_weight; /* each NULL if it is absent */
    /* NULL, or i32 or i64 [tokens, slots]. The weights and the bias are then stacks, and out is
     * [tokens, slots, width]. Before its residual, a row whose id is out of range is 0. */
    const opdock_arg *ids;
    int64_t experts, slots; /* both 1 without ids */
    bool x_has_slots;       /* x is [tokens, slots, depth], and not [tokens, depth] */
    int64_t tokens;         /* without ids, the rows of x and of out */
    int64_t depth;          /* K */
    int64_t rows;           /* N */
    int64_t width;          /* of out: N, or N / 2 if gated */
    opdock_activation activation;
    opdock_precision precision;
    bool gated;
    /* Nothing in flight writes the weights: the caller says so, or they are packed. */
    bool constant;
    double eps, weight_offset;
} opdock_linear_call;

opdock_linear_call opdock_linear_of(const opdock_job *job);

typedef struct opdock_linear_qkv_call {
    const opdock_arg *weights[3];
    opdock_linear_call joined; /* by all their rows together, but its `weight` is the first alone */
} opdock_linear_qkv_call;

opdock_linear_qkv_call opdock_linear_qkv_of(const opdock_job *job);

/* The distance in elements to a row of a tensor [..., length]. Rows count in row-major order. */
int64_t opdock_row_offset(const opdock_arg *tensor, int64_t row);
/* Whether its rows are evenly spaced, and if so their stride in elements. */
bool opdock_row_stride(const opdock_arg *tensor, int64_t *stride);

#ifdef __cplusplus
}
#endif
#endif
