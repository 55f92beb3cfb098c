/* quantize. A team of lanes takes a group. It finds the range, and then reads the group again from
 * the cache to round it. */
#include "fp8.cuh"
#include "kernel_args.h"

namespace {

template <class T> DEVICE T rounded_up(float value) {
    if constexpr (std::is_same_v<T, __half>)
        return __float2half_ru(value);
    else if constexpr (std::is_same_v<T, __nv_bfloat16>)
        return __float2bfloat16_ru(value);
    else
        return value;
}

/* In f64, where no difference of two elements overflows. */
DEVICE uint8_t level_of(const quantize_args &args, double value, double scale, double offset) {
    const auto ratio = static_cast<float>(scale > 0 ? (value - offset) / scale : 0);
    return args.q_type == OPDOCK_U8 ? static_cast<uint8_t>(rintf(fminf(ratio, args.top)))
                                    : to_fp8(ratio, args.q_type);
}

template <class T>
__global__ void __launch_bounds__(WEIGHTS_BLOCK)
    quantize(const __grid_constant__ quantize_args args) {
    const row_batch &batch = args.batch;
    const int team = 1 << args.team_log2;
    const int64_t index = (int64_t{blockIdx.x} * WEIGHTS_BLOCK + threadIdx.x) >> args.team_log2;
    const int64_t row = index / args.groups;
    const int64_t group = index - row * args.groups;
    const int64_t first = group * args.group + (threadIdx.x & (team - 1));
    const int64_t end = row < batch.rows ? (group + 1) * args.group : 0;
    const auto starts = row_starts(batch, min(row, batch.rows - 1));
    const auto place = [&](int operand, int64_t column) {
        return starts.at[operand] + column * batch.column_strides[operand];
    };
    await_previous_kernel();

    float low = INFINITY;
    float high = -INFINITY;
    for (int64_t k = first; k < end; k += team) {
        const float value = number_at<T>(place(QUANTIZE_WEIGHT, k));
        low = fminf(low, value);
        high = fmaxf(high, isfinite(value) ? value : INFINITY);
    }
    low = reduce_lanes(low, team, [](float a, float b) { return fminf(a, b); });
    high = reduce_lanes(high, team, [](float a, float b) { return fmaxf(a, b); });

    const bool finite = isfinite(high);
    const bool centered = args.q_type != OPDOCK_U8;
    /* Halving first keeps the range from overflowing. The intrinsics are never fused. */
    const float size =
        centered ? fmaxf(fabsf(low), fabsf(high)) : __fmul_rn(high, 0.5F) - __fmul_rn(low, 0.5F);
    const T scale = rounded_up<T>(finite ? size * args.step : NAN);
    const float offset = centered || !finite ? 0 : low;
    for (int64_t k = first; k < end; k += team)
        store_at(place(QUANTIZE_Q, k), level_of(args, number_at<T>(place(QUANTIZE_WEIGHT, k)),
                                                static_cast<float>(scale), offset));
    if (first < end && first == group * args.group) {
        store_at(place(QUANTIZE_SCALE, group), scale);
        store_at(place(QUANTIZE_OFFSET, group), static_cast<T>(offset));
    }
}

} // namespace

const void *quantize_kernel(opdock_type type) {
    const auto of = [](auto element) {
        return reinterpret_cast<const void *>(&quantize<decltype(element)>);
    };
    return type == OPDOCK_F32 ? of(float{}) : with_half_type(type, of);
}
