/* One row's options for sample, and the weights that follow from them. */
#pragma once

#include "instructions.cuh"
#include "kernel_args.h"

#include <opdock/sdk/sample.h>

#include <cfloat>

DEVICE double option_of(const row_option &option, int64_t row) {
    const char *at = option.first + row * option.stride;
    if (!option.first)
        return option.number;
    if (option.type == OPDOCK_I32 || option.type == OPDOCK_I64)
        return static_cast<double>(load_index(at, option.type));
    return load_float<double>(at, option.type);
}

/* With each in its range. A temperature of 0 becomes a top_k of 1. */
struct Options {
    float uniform, top_p;
    float sharpness; /* turns a difference of logits into a power of two */
    float best_weight;
    uint32_t top_k; /* 0 keeps all */
    float min_p;

    /* Each lane takes one, so that their loads overlap. */
    static DEVICE const row_option &of_lane(const sample_args &args) {
        return args.options[min(lane(), SAMPLE_OPTIONS - 1)];
    }

    static DEVICE void prefetch(const sample_args &args, int64_t row) {
        const row_option &option = of_lane(args);
        if (option.first)
            prefetch_to_l2(option.first + row * option.stride);
    }

    DEVICE Options(const sample_args &args, int64_t row) : best_weight(args.best_weight) {
        const double own = fmax(option_of(of_lane(args), row), 0.0);
        const auto take = [own](int which, float most) {
            return fminf(__shfl_sync(~0U, static_cast<float>(own), which), most);
        };
        const float temperature = take(TEMPERATURE, FLT_MAX);
        const double k = __shfl_sync(~0U, own, TOP_K);
        uniform = take(UNIFORM, OPDOCK_LARGEST_UNIFORM);
        top_p = take(TOP_P, 1);
        top_k = temperature == 0 ? 1 : k < args.width ? static_cast<uint32_t>(k) : 0;
        sharpness = 1.4426950408889634074F / temperature;
        min_p = take(MIN_P, 1);
    }

    /* 1 for the best logit, also where the power is NaN. What is too small for a normal f32 counts
     * for nothing anyway. */
    DEVICE float share(float logit, float best) const {
        return power_of_two(fminf((logit - best) * sharpness, 0));
    }

    DEVICE uint64_t weight(float share) const {
        return static_cast<uint64_t>(share * best_weight);
    }
};

/* The least sum of weights that reaches `share` of the total, and is not 0. */
DEVICE uint64_t reaching(double share, uint64_t total) {
    return static_cast<uint64_t>(fmax(ceil(share * static_cast<double>(total)), 1.0));
}

/* The sum of weights that the drawn id is the first to pass. */
DEVICE uint64_t to_pass(double uniform, uint64_t total) {
    return min(static_cast<uint64_t>(uniform * static_cast<double>(total)), total - 1);
}
