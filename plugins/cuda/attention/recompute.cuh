/* The slow path for results that came out infinite or NaN.
 *
 * The fast kernels divide their sums last, which keeps the smallest V but can overflow on the
 * largest, and they multiply a hidden key's V by 0. So each looks at what it wrote, and a warp
 * computes what is not finite again: in f64, with weights that add up to less than 1, and without
 * the hidden keys. A lane scores one key of every 32, and sums one feature. */
#pragma once

#include "rows.cuh"

template <class Index>
DEVICE double score_in_f64(const Head<Index> &head, const Row<Index> &row, Index key) {
    const attention_args &args = head.args;
    const opdock_attention_plan &plan = args.plan;
    const char *q = args.q + row.start(plan.q);
    const char *k = head.key_start(args.k, plan.k, key);
    double dot = 0;
    if (!k)
        return HIDDEN;
#pragma unroll 1
    for (int d = 0; d < static_cast<int>(plan.depth); d++)
        dot = fma(load_number<double>(q + d * plan.q.column, plan.type),
                  load_number<double>(k + d * plan.k.column, plan.k_type), dot);
    const double score = score_of(plan, dot);
    if (!args.mask)
        return score;
    return masked(score, args.mask + row.start(plan.mask) + key * plan.mask.column, args.mask_type);
}

/* The whole warp calls this. A lane that is `wanted` gets its feature's result. The warp stops once
 * all of those are NaN. */
template <class Index>
DEVICE double attend_in_f64(const Head<Index> &head, const Row<Index> &row, int64_t feature,
                            bool wanted) {
    const attention_args &args = head.args;
    const opdock_attention_plan &plan = args.plan;
    const Index query = row.query - head.first_query;
    const Range<Index> seen = head.visible(query, query);
    const double shrink = ldexp(1., __clzll(seen.end) - 65);
    double row_max = HIDDEN, total = 0, sum = 0;
#pragma unroll 1
    for (Index first = seen.first; first < seen.end; first += 32) {
        if (!__any_sync(~0U, wanted && !isnan(sum)))
            return sum;
        const Index key = first + lane();
        const double score = key < seen.end ? score_in_f64(head, row, key) : HIDDEN;
        const double top =
            reduce_lanes(fmax(row_max, score), 32, [](double a, double b) { return fmax(a, b); });
        const double kept = weight_of(row_max, top);
        const double own = weight_of(score, top) * shrink;
        const auto v =
            reinterpret_cast<uintptr_t>(own == 0 ? nullptr : head.key_start(args.v, plan.v, key));
        row_max = top;
        total *= kept;
        sum *= kept;
#pragma unroll 1
        for (uint32_t left = __ballot_sync(~0U, own != 0); left; left &= left - 1) {
            const double weight = __shfl_sync(~0U, own, __ffs(left) - 1);
            const auto *at = reinterpret_cast<const char *>(__shfl_sync(~0U, v, __ffs(left) - 1));
            total += weight;
            if (wanted)
                sum = fma(weight, load_number<double>(at + feature * plan.v.column, plan.v_type),
                          sum);
        }
    }
    const double divisor = row.end(args, row_max, total / shrink, feature == 0) * shrink;
    if (!isfinite(sum) || isnan(divisor))
        return sum * divisor * plan.v_scale;
    return divisor == 0 ? 0 : fmin(fmax(sum / divisor, -DBL_MAX), DBL_MAX) * plan.v_scale;
}

/* The whole warp calls this, for features [first, end) of a row that it has written. */
template <class Index>
DEVICE void recompute_row(const Head<Index> &head, const Row<Index> &row, int64_t first,
                          int64_t end) {
    const attention_args &args = head.args;
    __syncwarp();
#pragma unroll 1
    for (; first < end; first += 32) {
        const int64_t feature = first + lane();
        const char *at = args.out + row.start(args.plan.out) + feature * args.plan.out.column;
        const bool wanted = feature < end && !isfinite(load_float<double>(at, args.plan.type));
        const double result = attend_in_f64(head, row, feature, wanted);
        if (wanted)
            row.put(args, feature, result);
    }
}
