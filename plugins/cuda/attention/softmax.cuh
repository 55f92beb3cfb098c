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
    /* A branch here would cost the whole kernel up to 5%. */
    return (min(diagonals[0], end) < KEYS) | ((window != 0) & (diagonals[1] > window));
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

    /* As own_max if that is positive, and else 0. Integers take half the instructions. */
    template <int KEYS> static DEVICE float positive_max(const Strip<KEYS> &scores, int half) {
        int tops[2] = {};
        EACH (j, KEYS / CHUNK)
            tops[j % 2] = __vimax3_s32(tops[j % 2], __float_as_int(scores[j][2 * half]),
                                       __float_as_int(scores[j][2 * half + 1]));
        return __int_as_float(max(tops[0], tops[1]));
    }

    /* Makes `greatest` a row's maximum. Returns it, or 0 while all scores are hidden. */
    DEVICE float raise(float greatest, float rate, Decay &decay, int half) {
        const float base = greatest == HIDDEN ? 0 : greatest;
        decay.kept[half] = power_of_two((row_max[half] - base) * rate);
        total[half] *= decay.kept[half];
        row_max[half] = greatest;
        return base;
    }

    /* Turns scores into weights. Where it HOPES that the maxima stay, it first tries a quicker
     * test, which suffices unless they are far below 0. */
    template <int KEYS, bool HOPES = false>
    DEVICE Decay weigh(Strip<KEYS> &scores, float late_scale) {
        const float rate = late_scale * LOG2_E;
        float top[2];
        float offset[2] = {row_max[0] * rate, row_max[1] * rate};
        const auto all_fit = [&](auto max_of) {
            bool fits = true;
            EACH (half, 2) {
                top[half] = max_of(half);
                fits &= fabsf(offset[half]) <= MAX_OFFSET;
                fits &= fmaf(top[half], rate, -offset[half]) <= HEADROOM;
            }
            return __all_sync(~0U, fits);
        };
        Decay decay = {false, {1, 1}};
        if (!HOPES || !LIKELY(all_fit([&](int half) { return positive_max<KEYS>(scores, half); })))
            decay.needed = !all_fit([&](int half) { return own_max<KEYS>(scores, half); });
        if (decay.needed)
            EACH (half, 2) {
                const float base =
                    raise(across_quad(fmaxf(top[half], row_max[half]), fmaxf), rate, decay, half);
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
