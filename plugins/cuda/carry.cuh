/* Compensated sums. */
#pragma once

#include "common.cuh"

/* Moves `low` to `high`, but for what rounding would lose. A long sum that is added to `low`, and
 * carried like this now and then, is as accurate as a short one. */
template <class Real> DEVICE void carry(Real &high, Real &low) {
    const Real sum = high + low;
    low -= sum - high;
    high = sum;
}
