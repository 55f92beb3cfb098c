/* Converts a row of x from f32 to the operand that a product multiplies. */
#include "lanes.h"

#include <math.h>

/* Sizes compare as their bits do, and then a NaN is the largest. */
INLINE vi32 larger(vi32 a, vi32 b) {
    vi32 most;
    for (int lane = 0; lane < LANES; lane++)
        most[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    return most;
}

INLINE float largest_size(const float *values, int64_t count) {
    vi32 most = {0};
    for (int64_t i = 0; i < count; i += LANES)
        most = larger(most, (vi32)absolute(load_f32(values + i)));
    EACH (step, __builtin_ctz(LANES))
        most = larger(most, (vi32)vec_swap_words((vec)most, 1 << step));
    return ((vf32)most)[0];
}

/* Rounds a chunk, and returns its sum. */
INLINE float round_chunk(int8_t *to, const float *values, int64_t count, float factor) {
    typedef int8_t narrow __attribute__((vector_size(LANES)));
    const float rounder = 0x1.8p23F; /* leaves the nearest integer in the lowest bits */
    vf32 sum = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        const vf32 shifted = vec_fma_f32(load_f32(values + i), splat(factor), splat(rounder));
        const narrow bytes = __builtin_convertvector((vi32)shifted, narrow);
        memcpy(to + i, &bytes, sizeof bytes);
        sum += shifted - rounder;
    }
    return sum_lanes(sum)[0];
}

/* A group's largest size becomes 127. If that is not finite, nor is its scale. */
static void round_to_bytes(const struct product *product, struct x_bytes *to, const float *row) {
    const int64_t chunk = product->chunk;
    const int64_t group = most_of(chunk, UNIT);
    const int32_t bias = product->layout.bias - (product->signed_bytes ? 128 : 0);
    struct x_chunk *next = to->chunks;
    for (int64_t first = 0; first < BLOCK; first += group) {
        alignas(VEC_BYTES) float enlarged[MAX_CHUNK];
        const float *values = row + first;
        const float largest = largest_size(values, group);
        float factor = largest > 0 ? 127 / largest : 0;
        if (largest < 0x1p-100F && largest > 0) { /* where the factor may overflow */
            for (int64_t i = 0; i < group; i++)
                enlarged[i] = values[i] * 0x1p64F;
            values = enlarged;
            factor = 127 / (largest * 0x1p64F);
        }
        for (int64_t i = 0; i < group; i += chunk) {
            const float sum = round_chunk(to->values + first + i, values + i, chunk, factor);
            *next++ = (struct x_chunk){largest * (1.0F / 127), sum,
                                       isnan(sum) ? 0 : -bias * (int32_t)sum};
        }
    }
}

/* Products of pairs flush subnormals. Each loss is under 2^-126 times a value of x, or times 1,
 * which no sum above the floor can show. A subnormal in x itself might meet any weight. */
static float floor_of(const float *row, int64_t count) {
    const uint32_t least_normal = 0x00800000;
    uint32_t least = UINT32_MAX; /* of the sizes' bits minus 1, which leaves the zeros out */
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = 0;
        memcpy(&bits, &row[i], sizeof bits);
        bits = (bits & INT32_MAX) - 1;
        least = bits < least ? bits : least;
    }
    if (least < least_normal - 1)
        return INFINITY;
    const float largest = largest_size(row, count);
    return largest > 0 && largest < INFINITY ? 0x1p-80F * (1 + largest) : 0;
}

void FOR_ISA(prepare_row)(const struct product *product, int64_t token, float *row) {
    const int64_t step = step_of(product->operand);
    const int64_t depth = round_up(product->layout.weight.depth, step);
    char *to = product->x + token * product->token_stride;
    for (int64_t first = 0; first < depth; first += step, to += product->block_stride) {
        if (product->operand == BYTES)
            round_to_bytes(product, (struct x_bytes *)to, row + first);
        else if (product->operand == PAIRS)
            product->isa->convert(to, OPDOCK_BF16, row + first, OPDOCK_F32, step);
        else
            memcpy(to, row + first, MAX_WORDS * sizeof *row);
    }
    if (product->operand == PAIRS)
        product->floors[token] = floor_of(row, depth);
}
