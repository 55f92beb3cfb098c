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

DEVICE float quick_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

template <class Join> DEVICE float across_quad(float own, Join join) {
    own = join(own, __shfl_xor_sync(~0U, own, 1));
    return join(own, __shfl_xor_sync(~0U, own, 2));
}

/* Under a softcap, which the scales then stand for. */
template <int KEYS> DEVICE void cap(Strip<KEYS> &scores, const attention_args &args) {
    if (args.capped)
        EACH (j, KEYS / CHUNK)
            EACH (i, 4)
                scores[j][i] = quick_tanh(scores[j][i] * args.cap_scale);
}

/* Whether hide_unseen has anything to hide from this thread's rows. */
template <int KEYS> DEVICE bool has_unseen(const int (&diagonals)[2], int end, int window) {
    return min(diagonals[0], end) < KEYS || (window && diagonals[1] > window);
}

/* Hides the keys from a row's diagonal or from `end` on, and those before its window. Keys count
 * from the tile's first. The second row's diagonal is no less than the first's. */
template <int KEYS>
DEVICE void hide_unseen(Strip<KEYS> &scores, const int (&diagonals)[2], int end, int window) {
    EACH (j, KEYS / CHUNK)
        EACH (i, 4)
            if (j * CHUNK + i % 2 >= min(diagonals[i / 2], end) - own_column())
                scores[j][i] = HIDDEN;
    if (window)
        EACH (j, KEYS / CHUNK)
            EACH (i, 4)
                if (j * CHUNK + i % 2 < max(diagonals[i / 2], 0) - window - own_column())
                    scores[j][i] = HIDDEN;
}

/* Multiplies each row's sums by its share. Returns false if a result is not finite. */
template <class T, int FEATURES>
DEVICE bool round_results(Operand<FEATURES> &results, const Strip<FEATURES> &sums,
                          const float (&shares)[2]) {
    uint32_t zeros[2] = {};
    EACH (half, 2)
        EACH (j, FEATURES / CHUNK) {
            const uint32_t pair = pack_pair<T>(sums[j][2 * half] * shares[half],
                                               sums[j][2 * half + 1] * shares[half]);
            results[j / 2][j % 2 * 2 + half] = pair;
            zeros[half] = add_zero_times<T>(zeros[half], pair);
        }
    return !(zeros[0] | zeros[1]);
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

    template <int KEYS> static DEVICE float own_max(const Strip<KEYS> &scores, int half) {
        float tops[2] = {scores[0][2 * half], scores[0][2 * half + 1]};
        EACH (j, KEYS / CHUNK - 1)
            EACH (i, 2)
                tops[i] = fmaxf(tops[i], scores[j + 1][2 * half + i]);
        return fmaxf(tops[0], tops[1]);
    }

    /* Makes `greatest` a row's maximum. Returns it, or 0 while all scores are hidden. */
    DEVICE float raise(float greatest, float rate, Decay &decay, int half) {
        const float base = greatest == HIDDEN ? 0 : greatest;
        decay.kept[half] = power_of_two((row_max[half] - base) * rate);
        total[half] *= decay.kept[half];
        row_max[half] = greatest;
        return base;
    }

    template <int KEYS, class Exponent>
    DEVICE void exponentiate(Strip<KEYS> &scores, Exponent exponent) {
        float added[2]; /* apart from the totals, which would round each weight */
        EACH (j, KEYS / CHUNK)
            EACH (i, 4) {
                scores[j][i] = power_of_two(exponent(scores[j][i], i / 2));
                added[i / 2] = j || i % 2 ? added[i / 2] + scores[j][i] : scores[j][i];
            }
        EACH (half, 2)
            total[half] += added[half];
    }

    /* Turns scores into weights. */
    template <int KEYS> DEVICE Decay weigh(Strip<KEYS> &scores, float late_scale) {
        const float rate = late_scale * LOG2_E;
        float top[2];
        float offset[2];
        bool fits = true;
        EACH (half, 2) {
            top[half] = own_max<KEYS>(scores, half);
            offset[half] = row_max[half] * rate;
            fits &= fabsf(offset[half]) <= MAX_OFFSET;
            fits &= fmaf(top[half], rate, -offset[half]) <= HEADROOM;
        }
        Decay decay = {!__all_sync(~0U, fits), {1, 1}};
        if (decay.needed)
            EACH (half, 2) {
                const float base =
                    raise(across_quad(fmaxf(top[half], row_max[half]), fmaxf), rate, decay, half);
                offset[half] = 0;
                EACH (j, KEYS / CHUNK)
                    EACH (i, 2)
                        scores[j][2 * half + i] -= base;
            }
        exponentiate<KEYS>(scores,
                           [&](float score, int half) { return fmaf(score, rate, -offset[half]); });
        return decay;
    }

    /* `cap` and `weigh` in one pass, for a call that `caps_late` and a tile that hides nothing.
     * Returns false, with nothing done, unless a polynomial can stand for tanh, whose instruction
     * takes longer than the exponential's. Within BOUND of 0 its relative error is 1e-4. Below that
     * it falls too fast, but those keys have no weight that counts if the maximum is far above. */
    template <int KEYS>
    DEVICE bool cap_and_weigh(Strip<KEYS> &scores, const attention_args &args, Decay &decay) {
        constexpr float BOUND = 0.625F, CUBIC = -0.3305305F, QUINTIC = 0.1085662F;
        constexpr float NEGLIGIBLE = 24; /* halvings of a weight */
        const float rate = args.late_scale * LOG2_E;
        float top[2];
        bool near = true, fits = true;
        EACH (half, 2) {
            const float x = own_max<KEYS>(scores, half) * args.cap_scale;
            top[half] = x * fmaf(fmaf(x * x, QUINTIC, CUBIC), x * x, 1);
            near &= x <= BOUND && (row_max[half] + BOUND) * rate >= NEGLIGIBLE;
            fits &= (top[half] - row_max[half]) * rate <= HEADROOM;
        }
        if (!__all_sync(~0U, near))
            return false;
        decay = {!__all_sync(~0U, fits), {1, 1}};
        if (decay.needed)
            EACH (half, 2)
                raise(across_quad(fmaxf(top[half], row_max[half]), fmaxf), rate, decay, half);
        const float offset[2] = {row_max[0] * rate, row_max[1] * rate};
        const float unit = args.cap_scale * args.cap_scale, linear = args.cap_scale * rate;
        const float cubic = CUBIC * linear * unit, quintic = QUINTIC * linear * unit * unit;
        exponentiate<KEYS>(scores, [&](float score, int half) {
            const float square = score * score;
            return fmaf(fmaf(fmaf(square, quintic, cubic), square, linear), score, -offset[half]);
        });
        return true;
    }

    DEVICE float whole(int half) const {
        return across_quad(total[half], [](float a, float b) { return a + b; });
    }

    /* Ends a row, and returns what its sums must be multiplied by. */
    DEVICE float share(const attention_args &args, const Row<int> &row, bool exists,
                       int half) const {
        const float divisor =
            row.end(args, row_max[half] * args.late_scale, whole(half), exists && !own_column());
        return divisor == 0 ? 0 : __fdividef(args.v_scale, divisor);
    }

    /* Writes a head's row `index`, if it has one, as a partial result for join.cu or else to an f32
     * output. With PAIRS, pairs of features are aligned. False if an output is not finite. */
    template <int FEATURES, bool PAIRS>
    DEVICE bool put_floats(const Head<int> &head, int index, int part, const Strip<FEATURES> &sums,
                           int half) const {
        const attention_args &args = head.args;
        const bool exists = index < head.rows();
        const int features = exists ? static_cast<int>(args.plan.value_depth) - own_column() : 0;
        const int64_t step = PAIRS || args.partials ? sizeof(float) : args.plan.out.column;
        float factor = 1, zero = 0;
        char *to = nullptr;
        if (args.partials) {
            float *partial = head.partial<float>(index, part);
            const float divisor = whole(half);
            if (exists && !own_column()) {
                partial[PARTIAL_MAX] = row_max[half] * args.late_scale;
                partial[PARTIAL_TOTAL] = divisor;
            }
            to = reinterpret_cast<char *>(partial + PARTIAL_SUMS);
        } else {
            const Row<int> row = head.row(min(index, head.rows() - 1));
            factor = share(args, row, exists, half);
            to = args.out + row.start(args.plan.out);
        }
        to += own_column() * step;
        EACH (j, FEATURES / CHUNK) {
            const float2 pair = {sums[j][2 * half] * factor, sums[j][2 * half + 1] * factor};
            zero = fmaf(pair.x, 0, fmaf(pair.y, 0, zero));
            if (PAIRS && j * CHUNK < features)
                store_at(to, pair);
            if (!PAIRS && j * CHUNK < features)
                store_at(to, pair.x);
            if (!PAIRS && j * CHUNK + 1 < features)
                store_at(to + step, pair.y);
            to += CHUNK * step;
        }
        return args.partials || zero == 0;
    }
};
