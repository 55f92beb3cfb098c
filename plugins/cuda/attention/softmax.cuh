/* The online softmax of a strip, whose scores come a tile at a time.
 *
 * Weights are relative to a score that was once the row's maximum. That is updated only when a
 * later score would weigh over 2^HEADROOM, so most tiles need no shuffle and no rescaling of the
 * sums. */
#pragma once

#include "fragments.cuh"

constexpr float HEADROOM = 8;
/* An exponent is score * rate - row_max * rate. Up to here, rounding the second loses under 2^-14.
 */
constexpr float MAX_OFFSET = 1024;
constexpr float LOG2_E = 1.44269504F;

DEVICE float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

template <class Join> DEVICE float across_quad(float own, Join join) {
    own = join(own, __shfl_xor_sync(~0U, own, 1));
    return join(own, __shfl_xor_sync(~0U, own, 2));
}

/* `seen` is how many keys each row sees from the tile's first on. The second sees no fewer. */
template <int KEYS> DEVICE void hide_unseen(Strip<KEYS> &scores, const int (&seen)[2]) {
    if (!__any_sync(~0U, seen[0] < KEYS))
        return;
    EACH (j, KEYS / CHUNK)
        EACH (i, 4)
            if (j * CHUNK + i % 2 >= seen[i / 2] - own_column())
                scores[j][i] = HIDDEN;
}

/* What the sums must be multiplied by, before a tile's weights are added to them. */
struct Decay {
    bool needed;
    float kept[2];

    template <int FEATURES> DEVICE void apply(Strip<FEATURES> &sums) const {
        if (needed)
            EACH (j, FEATURES / CHUNK)
                EACH (i, 4)
                    sums[j][i] *= kept[i / 2];
    }
};

struct Softmax {
    float row_max[2] = {HIDDEN, HIDDEN};
    float total[2] = {}; /* of this thread's columns */

    /* Turns scores into weights. */
    template <int KEYS> DEVICE Decay weigh(Strip<KEYS> &scores, float late_scale) {
        const float rate = late_scale * LOG2_E;
        float top[2];
        float offset[2];
        bool fits = true;
        EACH (half, 2) {
            float tops[2] = {scores[0][2 * half], scores[0][2 * half + 1]};
            EACH (j, KEYS / CHUNK - 1)
                EACH (i, 2)
                    tops[i] = fmaxf(tops[i], scores[j + 1][2 * half + i]);
            top[half] = fmaxf(tops[0], tops[1]);
            offset[half] = row_max[half] * rate;
            fits &= fabsf(offset[half]) <= MAX_OFFSET;
            fits &= fmaf(top[half], rate, -offset[half]) <= HEADROOM;
        }
        Decay decay = {!__all_sync(~0U, fits), {1, 1}};
        if (decay.needed)
            EACH (half, 2) {
                const float greatest = across_quad(fmaxf(top[half], row_max[half]), fmaxf);
                const float base = greatest == HIDDEN ? 0 : greatest;
                decay.kept[half] = power_of_two((row_max[half] - base) * rate);
                total[half] *= decay.kept[half];
                row_max[half] = greatest;
                offset[half] = 0;
                EACH (j, KEYS / CHUNK)
                    EACH (i, 2)
                        scores[j][2 * half + i] -= base;
            }
        float added[2]; /* apart from the totals, which would round each weight */
        EACH (j, KEYS / CHUNK)
            EACH (i, 4) {
                scores[j][i] = power_of_two(fmaf(scores[j][i], rate, -offset[i / 2]));
                added[i / 2] = j || i % 2 ? added[i / 2] + scores[j][i] : scores[j][i];
            }
        EACH (half, 2)
            total[half] += added[half];
        return decay;
    }

    /* Takes in what the same thread of another warp made of other keys. Returns what its own sums
     * and the other's must be multiplied by. */
    DEVICE float2 absorb(const Softmax &other, int half, float late_scale) {
        const float greatest = fmaxf(row_max[half], other.row_max[half]);
        const float base = greatest == HIDDEN ? 0 : greatest;
        const float2 kept = {power_of_two((row_max[half] - base) * late_scale * LOG2_E),
                             power_of_two((other.row_max[half] - base) * late_scale * LOG2_E)};
        row_max[half] = greatest;
        total[half] = total[half] * kept.x + other.total[half] * kept.y;
        return kept;
    }

    DEVICE float whole(int half) const {
        return across_quad(total[half], [](float a, float b) { return a + b; });
    }

    /* False if any result of the strip is not finite. */
    template <class T, int FEATURES>
    DEVICE bool divide(Operand<FEATURES> &results, const Strip<FEATURES> &sums) const {
        uint32_t zeros[2] = {};
        EACH (half, 2) {
            const float divisor = whole(half);
            const float share = divisor == 0 ? 0 : __fdividef(1, divisor);
            EACH (j, FEATURES / CHUNK) {
                const uint32_t pair =
                    pack_pair<T>(sums[j][2 * half] * share, sums[j][2 * half + 1] * share);
                results[j / 2][j % 2 * 2 + half] = pair;
                zeros[half] = add_zero_times<T>(zeros[half], pair);
            }
        }
        return __all_sync(~0U, !(zeros[0] | zeros[1]));
    }

    /* Writes the partial result for join.cu. `partial` is NULL for a row past the end. */
    template <int FEATURES>
    DEVICE void leave(const attention_args &args, float *partial, const Strip<FEATURES> &sums,
                      int half) const {
        const float divisor = whole(half);
        const int features = static_cast<int>(args.plan.value_depth) - own_column();
        if (!partial)
            return;
        if (!own_column()) {
            partial[PARTIAL_MAX] = row_max[half] * args.late_scale;
            partial[PARTIAL_TOTAL] = divisor;
        }
        EACH (j, FEATURES / CHUNK)
            EACH (i, 2)
                if (j * CHUNK + i < features)
                    partial[PARTIAL_SUMS + own_column() + j * CHUNK + i] = sums[j][2 * half + i];
    }
};
