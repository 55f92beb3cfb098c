/* The slow path for results that came out infinite or NaN.
 *
 * The fast kernels divide their sums last, which keeps the smallest V but can overflow on the
 * largest, and they multiply a hidden key's V by 0. So each looks at what it wrote, and a warp
 * computes what is not finite again: in f64, with weights that add up to less than 1, and without
 * the hidden keys. A lane scores one key of every 32, and sums one feature. */
#pragma once

#include "rows.cuh"

template <class T>
DEVICE double score_in_f64(const attention_args &args, const char *q, const char *k) {
    double dot = 0;
#pragma unroll 4
    for (int d = 0; d < static_cast<int>(args.plan.depth); d++)
        dot = fma(double{number_at<T>(q + d * args.plan.q.column)},
                  double{number_at<T>(k + d * args.plan.k.column)}, dot);
    return dot * args.plan.scale;
}

/* The whole warp calls this. A lane that is `wanted` gets its feature's result. The warp stops once
 * all of those are NaN. */
template <class T>
DEVICE double attend_in_f64(const attention_args &args, const Head &head, int64_t row,
                            int64_t feature, bool wanted) {
    const opdock_attention_plan &plan = args.plan;
    const int64_t seen = opdock_seen_keys(&plan, valid_keys(args, head.batch), row / plan.group);
    const char *q = args.q + head.row_start(plan.q, row);
    const char *k = args.k + head.start(plan.k);
    const char *v = args.v + head.start(plan.v) + (wanted ? feature : 0) * plan.v.column;
    const int64_t mask_row = head.row_start(plan.mask, row);
    const double shrink = ldexp(1., __clzll(seen) - 65);
    double row_max = HIDDEN, total = 0, sum = 0;
#pragma unroll 1
    for (int64_t first = 0; first < seen && __any_sync(~0U, wanted && !isnan(sum)); first += 32) {
        const int64_t key = first + threadIdx.x % 32;
        double score = key < seen ? score_in_f64<T>(args, q, k + key * plan.k.row) : HIDDEN;
        if (args.mask && key < seen)
            score = masked(score, args.mask + mask_row + key * plan.mask.column, args.mask_type);
        double top = fmax(row_max, score);
#pragma unroll 1
        for (int distance = 1; distance < 32; distance *= 2)
            top = fmax(top, __shfl_xor_sync(~0U, top, distance));
        const double kept = weight_of(row_max, top);
        const double own = weight_of(score, top) * shrink;
        row_max = top;
        total *= kept;
        sum *= kept;
#pragma unroll 8
        for (int j = 0; j < 32; j++) {
            const double weight = __shfl_sync(~0U, own, j);
            const double value = number_at<T>(v + min(first + j, seen - 1) * plan.v.row);
            total += weight;
            sum = fma(weight, weight == 0 ? 0 : value, sum);
        }
    }
    if (!isfinite(sum))
        return sum;
    return total == 0 ? 0 : fmin(fmax(sum / total, -DBL_MAX), DBL_MAX);
}

/* The whole warp calls this, for features [first, end) of a row that it has written. */
template <class T>
DEVICE void recompute_row(const attention_args &args, const Head &head, int64_t row, int64_t first,
                          int64_t end) {
    char *out = args.out + head.row_start(args.plan.out, row);
    __syncwarp();
#pragma unroll 1
    for (; first < end; first += 32) {
        const int64_t feature = first + threadIdx.x % 32;
        T *at = reinterpret_cast<T *>(out + feature * args.plan.out.column);
        const bool wanted = feature < end && !isfinite(static_cast<RealFor<T>>(__ldcg(at)));
        const double result = attend_in_f64<T>(args, head, row, feature, wanted);
        if (wanted)
            *at = static_cast<T>(result);
    }
}
