/* The smaller factor's sizes bound what flushing can lose, so most calls need only a look at that
 * factor and at the result. A result that is too small to hide the loss is still right unless an
 * input has a tiny element. */
#include "subnormals.h"

#include <opdock/sdk/number.h>

#include <math.h>
#include <string.h>

/* Bits of bf16. Products of numbers from TINY on are multiples of the least normal one. */
enum { LEAST_NORMAL = 1 << 7, TINY = (127 - 56) << 7, SIZE_BITS = 0x7fff };

static float value_of(uint16_t bits) {
    const uint32_t wide = (uint32_t)bits << 16;
    float value = 0;
    memcpy(&value, &wide, sizeof value);
    return value;
}

struct sizes {
    int16_t least, below_least_nonzero, greatest;
};

static struct sizes sizes_of(const char *first, int64_t rows, int64_t length, int64_t stride) {
    int16_t least = SIZE_BITS;
    int16_t below = SIZE_BITS;
    int16_t greatest = 0;
    for (int64_t row = 0; row < rows; row++) {
        const int16_t *elements = (const int16_t *)first + row * stride;
#pragma omp simd reduction(min : least, below) reduction(max : greatest)
        for (int64_t i = 0; i < length; i++) {
            const int16_t size = (int16_t)(elements[i] & SIZE_BITS);
            const int16_t lower = (int16_t)((size - 1) & SIZE_BITS);
            least = (int16_t)(size < least ? size : least);
            below = (int16_t)(lower < below ? lower : below);
            greatest = (int16_t)(size > greatest ? size : greatest);
        }
    }
    return (struct sizes){least, below, greatest};
}

static struct sizes factor_sizes(const struct matmul_shape *shape, char *const *addresses,
                                 bool of_x) {
    return of_x ? sizes_of(addresses[X], shape->tokens, shape->depth, shape->x_stride)
                : sizes_of(addresses[WEIGHT], shape->columns, shape->depth, shape->weight_stride);
}

static float bias_at(const struct matmul_shape *shape, const char *bias, int64_t column) {
    if (!bias)
        return 0;
    return shape->bias_type == OPDOCK_F32 ? ((const float *)bias)[column]
                                          : value_of(((const uint16_t *)bias)[column]);
}

static bool may_be_wrong(const struct matmul_shape *shape, char *const *addresses) {
    const bool x_is_smaller = shape->tokens < shape->columns;
    const struct sizes smaller = factor_sizes(shape, addresses, x_is_smaller);
    const struct sizes out =
        sizes_of(addresses[OUT], shape->tokens, shape->columns, shape->out_stride);
    const double loss =
        0x1p-126 * (double)shape->depth * (2 + value_of((uint16_t)smaller.greatest));
    if (smaller.below_least_nonzero >= LEAST_NORMAL &&
        value_of((uint16_t)out.least) > 0x1p24 * loss)
        return false;
    bool tiny = smaller.below_least_nonzero < TINY ||
                factor_sizes(shape, addresses, !x_is_smaller).below_least_nonzero < TINY;
    for (int64_t column = 0; column < shape->columns; column++) {
        const float bias = fabsf(bias_at(shape, addresses[BIAS], column));
        tiny |= bias > 0 && bias < value_of(TINY);
    }
    return tiny;
}

void mend_flushed(const struct matmul_shape *shape, char *const addresses[OPERANDS]) {
    if (!may_be_wrong(shape, addresses))
        return;
    for (int64_t token = 0; token < shape->tokens; token++) {
        const uint16_t *x = (const uint16_t *)addresses[X] + token * shape->x_stride;
        uint16_t *out = (uint16_t *)addresses[OUT] + token * shape->out_stride;
        for (int64_t column = 0; column < shape->columns; column++) {
            const uint16_t *weight =
                (const uint16_t *)addresses[WEIGHT] + column * shape->weight_stride;
            double sum = bias_at(shape, addresses[BIAS], column);
            for (int64_t k = 0; k < shape->depth; k++)
                sum += (double)value_of(x[k]) * value_of(weight[k]);
            out[column] = (uint16_t)opdock_round_number(opdock_float_value(sum), OPDOCK_BF16);
        }
    }
}
