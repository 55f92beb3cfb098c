/* The activation functions, for activate and for the end of linear. */
#pragma once

#include "common.cuh"

#include <opdock/positions.h>

/* x * share, which tends to -0 as x goes to -inf. */
template <class Real> DEVICE Real share_of(Real x, Real share) {
    return share == 0 ? -Real{0} : x * share;
}

/* In f32, the full division's rare case is left out: the divisor is at least 1. */
template <class Real> DEVICE Real sigmoid(Real x) {
    if constexpr (sizeof(Real) == sizeof(float))
        return __fdividef(1, 1 + expf(-x));
    else
        return 1 / (1 + exp(-x));
}

DEVICE double normal_cdf(double x) {
    return erfc(x * -0.70710678118654752440) / 2;
}

/* erfc would take longer than memory does. This is a fit of the logarithm of the tail, which leaves
 * gelu an error of about 1e-7, and goes on falling where the tail no longer counts. */
DEVICE float normal_cdf(float x) {
    constexpr float FIT[] = {-2.15819728e-06F, 3.15313373e-05F, -0.000150410473F,
                             -0.000218807429F, 0.00716293789F,  -0.0525585115F,
                             -0.459190428F,    -1.15110683F,    -1};
    float exponent = FIT[0];
    EACH (i, 8)
        exponent = fmaf(exponent, fabsf(x), FIT[i + 1]);
    return x < 0 ? exp2f(exponent) : 1 - exp2f(exponent);
}

/* Takes a whole pack at once, so that the switch lies outside of the loop over its elements. */
template <class Real, int N> DEVICE Pack<Real, N> activated(Pack<Real, N> pack, int activation) {
    const auto each = [&pack](auto function) {
        EACH (i, N)
            pack.at[i] = function(pack.at[i]);
        return pack;
    };
    /* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where u is negative. */
    constexpr Real linear = 1.5957691216057307118;
    constexpr Real cubic = 0.044715 * 1.5957691216057307118;
    switch (activation) {
    case OPDOCK_ACTIVATION_NONE: return pack;
    case OPDOCK_ACTIVATION_RELU: return each([](Real x) { return x < 0 ? 0 : x; });
    case OPDOCK_ACTIVATION_SILU: return each([](Real x) { return share_of(x, sigmoid(x)); });
    case OPDOCK_ACTIVATION_GELU: return each([](Real x) { return share_of(x, normal_cdf(x)); });
    case OPDOCK_ACTIVATION_GELU_TANH:
        return each([](Real x) { return share_of(x, sigmoid(x * (linear + cubic * x * x))); });
    case OPDOCK_ACTIVATION_SIGMOID: return each([](Real x) { return sigmoid(x); });
    default: return each([](Real x) { return tanh(x); });
    }
}
