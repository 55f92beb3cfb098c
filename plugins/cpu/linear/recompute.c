/* Products of bf16 pairs flush subnormals to zero. That can show only in a sum that is smaller than
 * its token's floor, so the tokens that have such a sum are multiplied again in f32. */
#include "plan.h"

#include <math.h>
#include <string.h>

/* Sums one strip for the listed tokens of the pass. */
static void sum_in_f32(const struct float_kernels *kernels, struct rows strip,
                       const int64_t *tokens, int64_t count, const struct workspace *own) {
    const struct product *product = strip.product;
    const int64_t depth = round_up(product->layout.weight.depth, UNIT);
    struct multiplication work = {.product = product,
                                  .weights = own->decoded,
                                  .x = (const char *)own->recomputed_x,
                                  .sums = {own->recomputed_sums, MAX_STRIP, count}};
    memset(work.sums.at, 0, sizeof(float[RECOMPUTED_TOKENS][MAX_STRIP]));
    for (int64_t first = 0; first < depth; first += MAX_WORDS) {
        const char *x = product->x + first / BLOCK * product->block_stride + first % BLOCK * 2;
        work.words = least_of(MAX_WORDS, depth - first);
        for (int64_t i = 0; i < count; i++)
            product->isa->convert(own->recomputed_x + i * MAX_WORDS, OPDOCK_F32,
                                  x + tokens[i] * product->token_stride, OPDOCK_BF16, work.words);
        product->decode(own->decoded, FLOATS, strip, first, work.words, &work.ahead);
        kernels->multiply(&work);
    }
}

static void recompute_strip(const struct float_kernels *kernels, struct rows strip,
                            int64_t first_token, struct sums sums, const struct workspace *own) {
    const float *floors = strip.product->floors;
    for (int64_t token = 0; token < sums.tokens;) {
        int64_t listed[RECOMPUTED_TOKENS];
        int64_t count = 0;
        for (; token < sums.tokens && count < RECOMPUTED_TOKENS; token++)
            if (kernels->has_small_sums((struct sums){sums.at + token * sums.pitch, 0, 1},
                                        strip.count, floors + first_token + token))
                listed[count++] = first_token + token;
        if (count)
            sum_in_f32(kernels, strip, listed, count, own);
        for (int64_t i = 0; i < count; i++) {
            float *at = sums.at + (listed[i] - first_token) * sums.pitch;
            for (int64_t row = 0; row < strip.count; row++)
                if (fabsf(at[row]) < floors[listed[i]])
                    at[row] = own->recomputed_sums[i * MAX_STRIP + row];
        }
    }
}

void recompute_small_sums(const struct float_kernels *kernels, struct rows rows,
                          int64_t first_token, struct sums sums, const struct workspace *own) {
    if (!kernels->has_small_sums(sums, rows.count, rows.product->floors + first_token))
        return;
    for (int64_t row = 0; row < rows.count; row += kernels->strip)
        recompute_strip(kernels,
                        (struct rows){rows.product, rows.first + row,
                                      least_of(kernels->strip, rows.count - row)},
                        first_token, (struct sums){sums.at + row, sums.pitch, sums.tokens}, own);
}
