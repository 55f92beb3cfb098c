/* The sines and cosines of a lane's pairs. */
#pragma once

#include "common.cuh"

/* The sine, and the cosine. */
template <class Real> static __device__ __noinline__ Pack<Real, 2> turn_by(Real angle) {
    Pack<Real, 2> turn;
    sincos(angle, &turn.at[0], &turn.at[1]);
    return turn;
}

/* The same with no branch, so that a lane's eight overlap. Whole turns are taken off the angle
 * times 1/pi, and then what that product's rounding lost is put back. QUICK takes the
 * hardware's sine, whose error of about 2^-20 does not count in 16 bits. */
constexpr float SMALL_ANGLE = 1 << 21;

template <bool QUICK> DEVICE Pack<float, 2> turn_by_small(float angle) {
    constexpr float HIGH = 0.318309873F, LOW = 1.28412765e-08F, ROUNDER = 3 << 23;
    const float halves = __fmul_rn(angle, HIGH),
                lost = fmaf(angle, LOW, fmaf(angle, HIGH, -halves));
    const float whole = __fadd_rn(halves, ROUNDER) - ROUNDER; /* an even number */
    Pack<float, 2> turn;
    if constexpr (QUICK)
        __sincosf((halves - whole + lost) * 3.14159265F, &turn.at[0], &turn.at[1]);
    else
        sincospif(halves - whole + lost, &turn.at[0], &turn.at[1]);
    return turn;
}

/* Both times the scale. */
template <class Real, int N> struct Turns {
    Pack<Real, N> sines, cosines;

    template <bool QUICK = false>
    static DEVICE Turns of(float position, const Pack<float, N> &frequencies, Real scale) {
        Turns turns;
        const auto each_turn = [&](auto turn_of) {
            EACH (i, N) {
                const auto turn = turn_of(__fmul_rn(position, frequencies.at[i]));
                turns.sines.at[i] = turn.at[0] * scale;
                turns.cosines.at[i] = turn.at[1] * scale;
            }
        };
        bool small = sizeof(Real) == sizeof(float);
        EACH (i, N)
            small &= fabsf(position * frequencies.at[i]) < SMALL_ANGLE;
        if (small)
            each_turn([](float angle) { return turn_by_small<QUICK>(angle); });
        else
            each_turn([](float angle) { return turn_by<Real>(angle); });
        return turns;
    }

    DEVICE void rotate(int i, Real &a, Real &b) const {
        const Real first = a;
        a = first * cosines.at[i] - b * sines.at[i];
        b = first * sines.at[i] + b * cosines.at[i];
    }

    /* A pair is two neighbours, or else has an element of each pack. */
    DEVICE void rotate(Pack<Real, N> (&x)[2], bool interleaved) const {
        if (interleaved) {
            EACH (i, N)
                rotate(i, x[2 * i / N].at[2 * i % N], x[(2 * i + 1) / N].at[(2 * i + 1) % N]);
        } else {
            EACH (i, N)
                rotate(i, x[0].at[i], x[1].at[i]);
        }
    }
};
