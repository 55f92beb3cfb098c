/* The scores of moe_route, and the table of an instruction set's selection kernels. */
#include "kernels.h"
#include "simd/vec.h"

#include <math.h>

enum { FLOATS = VEC_BYTES / sizeof(float) };

INLINE vf32 splat(float value) {
    return (vf32){0} + value;
}

INLINE vf32 choose(vi32 mask, vf32 then, vf32 otherwise) {
    return (vf32)((mask & (vi32)then) | (~mask & (vi32)otherwise));
}

INLINE vf32 load_floats(const float *from) {
    return (vf32)vec_load((const char *)from, VEC_BYTES);
}

/* e^x is 2^n e^r, where r is within half of ln 2. The power is applied in two halves, so that the
 * result can be subnormal or infinite. A NaN stays one. */
INLINE vf32 exponential(vf32 x) {
    static const float series[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1, 1};
    const float rounder = 0x1.8p23F; /* leaves an integer in the low bits of a sum */
    x = choose(x < -105.F, splat(-105), choose(x > 89.F, splat(89), x));
    const vf32 shifted = vec_fma_f32(x, splat((float)M_LOG2E), splat(rounder));
    const vf32 n = shifted - rounder;
    vf32 r = vec_fma_f32(n, splat(-0x1.62ep-1F), x); /* ln 2, in a short part and the rest */
    r = vec_fma_f32(n, splat((float)(0x1.62ep-1 - M_LN2)), r);
    vf32 sum = splat(series[0]);
    for (size_t i = 1; i < sizeof series / sizeof *series; i++)
        sum = vec_fma_f32(sum, r, splat(series[i]));
    const vu32 exponents = (vu32)shifted - (vu32)splat(rounder) + 2 * 127;
    return sum * (vf32)(exponents / 2 << 23) * (vf32)((exponents - exponents / 2) << 23);
}

/* Leaves the exponentials, and returns what to multiply them by. */
static float softmax(float *scores, int64_t count) {
    vf32 mosts = splat(-INFINITY);
    for (int64_t i = 0; i < count; i += FLOATS)
        mosts = choose(load_floats(scores + i) > mosts, load_floats(scores + i), mosts);
    float most = mosts[0];
    for (int lane = 1; lane < FLOATS; lane++)
        most = mosts[lane] > most ? mosts[lane] : most;
    vf32 sums = {0};
    for (int64_t i = 0; i < count; i += FLOATS) {
        const vf32 power = exponential(load_floats(scores + i) - most);
        vec_put((char *)(scores + i), (vec)power, false);
        sums += power;
    }
    double sum = 0;
    for (int lane = 0; lane < FLOATS; lane++)
        sum += sums[lane];
    return (float)(1 / sum);
}

static void score(float *scores, float *ranks, const float *bias, int64_t count, bool sigmoid) {
    for (int64_t i = count; i % FLOATS; i++)
        scores[i] = -INFINITY;
    const float share = sigmoid ? 1 : softmax(scores, count);
    for (int64_t i = 0; i < count; i += FLOATS) {
        vf32 own = load_floats(scores + i);
        own = sigmoid ? 1.F / (1.F + exponential(-own)) : own * share;
        vec_put((char *)(scores + i), (vec)own, false);
        vec_put((char *)(ranks + i), (vec)(own + load_floats(bias + i)), false);
    }
}

#define WORD_KERNELS(bits) JOIN_EXPANDED(FOR_ISA(word_kernels), bits)
extern const struct word_kernels WORD_KERNELS(32), WORD_KERNELS(64);
const struct selection_kernels FOR_ISA(selection) = {&WORD_KERNELS(32), &WORD_KERNELS(64), score};
