/* The softmax of a call that `caps_late`, where a polynomial can stand for tanh, whose instruction
 * takes longer than the exponential's. */
#pragma once

#include "softmax.cuh"

template <int KEYS> struct CappedSoftmax {
    const attention_args &args;
    Softmax &softmax;
    const float rate = args.late_scale * LOG2_E;

    /* Beyond -TANH_BOUND the polynomial falls too fast. But those keys have no weight that counts
     * if the maximum is far above. */
    DEVICE bool is_far_above(float greatest) const {
        constexpr float NEGLIGIBLE = 24; /* halvings of a weight */
        return (greatest + TANH_BOUND) * rate >= NEGLIGIBLE;
    }

    /* Whether the polynomial serves with the maxima as they are. It is at most its argument. */
    DEVICE bool keeps_maxima(const Strip<KEYS> &scores) const {
        bool keeps = true;
        EACH (half, 2) {
            const float x = Softmax::positive_max<KEYS>(scores, half) * args.cap_scale;
            const float row_max = softmax.row_max[half];
            keeps &= (x <= TANH_BOUND) & ((x - row_max) * rate <= HEADROOM) & is_far_above(row_max);
        }
        return __all_sync(~0U, keeps);
    }

    /* Returns false, with nothing done, if the polynomial would not serve then either. */
    DEVICE bool raise_maxima(const Strip<KEYS> &scores, Decay &decay) const {
        float greatest[2];
        bool serves = true;
        EACH (half, 2) {
            const float x =
                across_quad(Softmax::own_max<KEYS>(scores, half), fmaxf) * args.cap_scale;
            const float top = x * fmaf(fmaf(x * x, TANH_QUINTIC, TANH_CUBIC), x * x, 1);
            greatest[half] = fmaxf(top, softmax.row_max[half]);
            serves &= x <= TANH_BOUND && is_far_above(greatest[half]);
        }
        if (!__all_sync(~0U, serves))
            return false;
        decay.needed = true;
        EACH (half, 2)
            softmax.raise(greatest[half], rate, decay, half);
        return true;
    }

    /* ptxas may leave most exponentials for last, where nothing overlaps them. So the rows take
     * turns to depend on the sum of their weights so far. */
    DEVICE void exponentiate(Strip<KEYS> &scores) const {
        const capped_exponent &terms = args.capped_exponent;
        const float offset[2] = {softmax.row_max[0] * rate, softmax.row_max[1] * rate};
        float added[2] = {}, inner[2] = {terms.inner, terms.inner};
        EACH (j, KEYS / CHUNK)
            EACH (half, 2) {
                if (j && j % 2 == half)
                    inner[half] = fmaf(added[half], 0, terms.inner);
                float *pair = scores[j] + 2 * half;
                EACH (i, 2) {
                    const float shifted = fmaf(pair[i], pair[i], inner[half]);
                    pair[i] = power_of_two(fmaf(fmaf(shifted, shifted, terms.outer),
                                                pair[i] * terms.factor, -offset[half]));
                }
                added[half] = (j ? added[half] + pair[0] : pair[0]) + pair[1];
            }
        EACH (half, 2)
            softmax.total[half] += added[half];
    }

    /* `cap` and Softmax::weigh in one pass. Returns false, with nothing done, unless the polynomial
     * serves. A row's FIRST tile has no maximum to keep. */
    template <bool FIRST> DEVICE bool weigh(Strip<KEYS> &scores, Decay &decay) const {
        decay = {false, {1, 1}};
        if ((FIRST || !LIKELY(keeps_maxima(scores))) && !raise_maxima(scores, decay))
            return false;
        exponentiate(scores);
        return true;
    }
};
