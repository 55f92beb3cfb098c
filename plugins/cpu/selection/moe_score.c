/* The scores of moe_route, and the table of an instruction set's selection kernels. */
#include "kernels.h"
#include "moe_math.h"

#include <opdock/sdk/integers.h>

/* This many exponentials are summed in f32 before the sum moves to f64. moe_batch.c never has more
 * experts, and so adds in the same order. */
enum { RUN = 512 };

/* Replaces the logits by their exponentials, and returns the reciprocal of their sum. */
static float softmax(float *scores, int64_t count) {
    vf32 lane_max = splat(-INFINITY);
    for (int64_t i = 0; i < count; i += FLOATS)
        lane_max = choose(load_floats(scores + i) > lane_max, load_floats(scores + i), lane_max);
    float max = lane_max[0];
    for (int lane = 1; lane < FLOATS; lane++)
        max = lane_max[lane] > max ? lane_max[lane] : max;
    double sum = 0;
    for (int64_t first = 0; first < count; first += RUN) {
        vf32 sums = {0};
        for (int64_t i = first; i < least_of(first + RUN, count); i += FLOATS) {
            const vf32 power = exponential(load_floats(scores + i) - max);
            store_floats(scores + i, power);
            sums += power;
        }
        for (int lane = 0; lane < FLOATS; lane++)
            sum += sums[lane];
    }
    return (float)(1 / sum);
}

static void score(float *scores, float *ranks, const float *bias, int64_t count, bool sigmoid) {
    for (int64_t i = count; i % FLOATS; i++)
        scores[i] = -INFINITY;
    const float inverse_sum = sigmoid ? 1 : softmax(scores, count);
    for (int64_t i = 0; i < count; i += FLOATS) {
        vf32 own = load_floats(scores + i);
        own = sigmoid ? sigmoid_of(own) : own * inverse_sum;
        store_floats(scores + i, own);
        store_floats(ranks + i, own + load_floats(bias + i));
    }
}

#define WORD_KERNELS(bits) JOIN_EXPANDED(FOR_ISA(word_kernels), bits)
extern const struct word_kernels WORD_KERNELS(32), WORD_KERNELS(64);
const struct selection_kernels FOR_ISA(selection) = {&WORD_KERNELS(32), &WORD_KERNELS(64), score,
                                                     FLOATS, FOR_ISA(route_batch)};
