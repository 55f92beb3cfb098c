/* Converts a row of x to the operand that a product multiplies. */
#include "lanes.h"

#include <math.h>

/* Sizes compare as their bits do, and then a NaN is the largest. */
INLINE vi32 larger(vi32 a, vi32 b) {
    vi32 most;
    for (int lane = 0; lane < LANES; lane++)
        most[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    return most;
}

INLINE float largest_size(const float *group, int64_t length) {
    vi32 most = {0};
    EACH (i, length / LANES)
        most = larger(most, (vi32)absolute(load_f32(group + i * LANES)));
    EACH (step, __builtin_ctz(LANES))
        most = larger(most, (vi32)vec_swap_words((vec)most, 1 << step));
    return ((vf32)most)[0];
}

/* Rounds a group in place, so that its largest size becomes 127, and returns its scale. If that
 * size is not finite, nor is the scale. */
INLINE float round_group(int8_t *to, float *group, int64_t length) {
    const float rounder = 0x1.8p23F; /* leaves the nearest integer in the lowest bits */
    const float largest = largest_size(group, length);
    const float boost = largest < 0x1p-100F ? 0x1p64F : 1; /* so that the factor cannot overflow */
    const vf32 factor = splat(largest > 0 ? 127 / (largest * boost) : 0);
    alignas(VEC_BYTES) uint32_t shifted[MAX_CHUNK];
    EACH (i, length / LANES) {
        const vf32 value = vec_fma_f32(load_f32(group + i * LANES) * boost, factor, splat(rounder));
        memcpy(shifted + i * LANES, &value, sizeof value);
        store_f32(group + i * LANES, value - rounder);
    }
    for (int64_t i = 0; i < length; i++)
        ((uint8_t *)to)[i] = (uint8_t)shifted[i];
    return largest * (1.0F / 127);
}

INLINE void round_chunks(struct x_bytes *restrict to, float *restrict block, int64_t chunk,
                         int32_t bias) {
    const int64_t group = most_of(chunk, MIN_X_GROUP);
    float scales[BLOCK / MIN_X_GROUP];
    for (int64_t first = 0; first < BLOCK; first += group)
        scales[first / group] = round_group(to->values + first, block + first, group);
    for (int64_t first = 0; first < BLOCK; first += chunk) {
        vf32 lanes = {0};
        for (int64_t i = first; i < first + chunk; i += LANES)
            lanes += load_f32(block + i);
        const float sum = sum_lanes(lanes)[0];
        to->chunks[first / chunk] =
            (struct x_chunk){scales[first / group], sum, isnan(sum) ? 0 : -bias * (int32_t)sum};
    }
}

static void round_to_bytes(const struct product *product, struct x_bytes *restrict to,
                           float *restrict block) {
    const int32_t bias = product->layout.bias - (product->signed_bytes ? 128 : 0);
    switch (product->chunk) {
    case 16: round_chunks(to, block, 16, bias); break;
    case 32: round_chunks(to, block, 32, bias); break;
    case 64: round_chunks(to, block, 64, bias); break;
    default: round_chunks(to, block, MAX_CHUNK, bias);
    }
}

/* Products of pairs flush subnormals. Each loss is under 2^-126 times a value of x, or times 1,
 * which no sum above the floor can show. A subnormal in x itself might meet any weight. */
static float floor_of(const struct product *product, const char *x) {
    const uint16_t least_normal = 0x0080;
    uint16_t least = UINT16_MAX; /* of the sizes' bits minus 1, which leaves the zeros out */
    uint16_t most = 0;
    for (int64_t first = 0; first < product->layout.weight.depth; first += BLOCK) {
        for (int64_t i = 0; i < BLOCK; i++) {
            const uint16_t size = ((const uint16_t *)x)[i] & INT16_MAX;
            const uint16_t below = (uint16_t)(size - 1);
            least = below < least ? below : least;
            most = size > most ? size : most;
        }
        x += product->block_stride;
    }
    const uint32_t bits = (uint32_t)most << 16;
    float largest = 0;
    memcpy(&largest, &bits, sizeof largest);
    if (least < least_normal - 1)
        return INFINITY;
    return largest > 0 && largest < INFINITY ? 0x1p-80F * (1 + largest) : 0;
}

void FOR_ISA(prepare_row)(const struct product *product, int64_t token, struct strided row) {
    const enum operand operand = product->operand;
    const int64_t step = step_of(operand);
    const int64_t depth = product->layout.weight.depth;
    char *const start = product->x + token * product->token_stride;
    char *to = start;
    for (int64_t first = 0; first < depth; first += step, to += product->block_stride) {
        alignas(VEC_BYTES) float floats[BLOCK];
        const struct strided block = contiguous(operand == BYTES ? (char *)floats : to,
                                                operand == PAIRS ? OPDOCK_BF16 : OPDOCK_F32);
        const int64_t count = least_of(step, depth - first);
        strided_copy(product->isa, block, strided_from(row, first), count);
        if (count < step)
            memset(strided_from(block, count).at, 0, (size_t)((step - count) * block.stride));
        if (operand == BYTES)
            round_to_bytes(product, (struct x_bytes *)to, floats);
    }
    if (operand == PAIRS)
        product->floors[token] = floor_of(product, start);
}
