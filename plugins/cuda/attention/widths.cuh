/* The head dimensions that the kernels for compute capability 8.0 are compiled for. */
#pragma once

#include "floats.cuh"
#include "kernel_args.h"

#include <algorithm>

/* Calls `choose` with a value of the type, and a constant for the width. */
template <class Choose> attention_kernel with_width(const attention_args *args, Choose choose) {
    const int64_t features = std::max(args->plan.depth, args->plan.value_depth);
    return with_half_type(args->product_type, [&](auto element) {
        if (features <= 64)
            return choose(element, std::integral_constant<int, 64>{});
        if (features <= 128)
            return choose(element, std::integral_constant<int, 128>{});
        return choose(element, std::integral_constant<int, MMA_MAX_HEAD_DIM>{});
    });
}
