/* The activation functions, for activate and for the end of linear. */
#pragma once

#include "common.cuh"

#include <opdock/positions.h>

/* x * share, which tends to -0 as x goes to -inf. */
template <class Real> DEVICE Real share_of(Real x, Real share) {
    return share == 0 ? -Real{0} : x * share;
}

template <class Real> DEVICE Real sigmoid(Real x) {
    return 1 / (1 + exp(-x));
}

/* Takes a whole pack at once, so that the switch lies outside of the loop over its elements. */
template <class Real, int N> DEVICE Pack<Real, N> activated(Pack<Real, N> pack, int activation) {
    const auto each = [&pack](auto function) {
        EACH (i, N)
            pack.at[i] = function(pack.at[i]);
        return pack;
    };
    constexpr Real root_of_half = 0.70710678118654752440;
    /* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel where u is negative. */
    constexpr Real linear = 1.5957691216057307118;
    constexpr Real cubic = 0.044715 * 1.5957691216057307118;
    switch (activation) {
    case OPDOCK_ACTIVATION_NONE: return pack;
    case OPDOCK_ACTIVATION_RELU: return each([](Real x) { return x < 0 ? 0 : x; });
    case OPDOCK_ACTIVATION_SILU: return each([](Real x) { return share_of(x, sigmoid(x)); });
    case OPDOCK_ACTIVATION_GELU:
        return each([](Real x) { return share_of(x, erfc(x * -root_of_half) / 2); });
    case OPDOCK_ACTIVATION_GELU_TANH:
        return each([](Real x) { return share_of(x, sigmoid(x * (linear + cubic * x * x))); });
    case OPDOCK_ACTIVATION_SIGMOID: return each([](Real x) { return sigmoid(x); });
    default: return each([](Real x) { return tanh(x); });
    }
}
