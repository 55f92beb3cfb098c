/* Compensated sums. */
#pragma once

#include "common.cuh"

/* Adds `low` to `high` and leaves the rounding error in `low`. A long sum that accumulates in `low`
 * and is carried now and then is as accurate as a short one. */
template <class Real> DEVICE void carry(Real &high, Real &low) {
    const Real sum = high + low;
    low -= sum - high;
    high = sum;
}
