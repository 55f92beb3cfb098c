#pragma once

#include "common.cuh"

/* What a norm multiplies its row by. It is 0 where the mean square and eps both are. */
template <class Real> DEVICE Real inverse_rms(Real squares, int64_t width, double eps) {
    const Real mean = squares / static_cast<Real>(width) + static_cast<Real>(eps);
    return mean == 0 ? 0 : rsqrt(mean);
}
