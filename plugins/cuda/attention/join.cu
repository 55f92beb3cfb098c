/* Merges the partial results of a call whose keys were split, in the order of the parts. */
#include "carry.cuh"
#include "recompute.cuh"

namespace {

constexpr int AT_ONCE = 16; /* parts whose loads are on their way together */

/* The whole warp calls this. Its elements may belong to several rows. */
template <class T> DEVICE void recompute(const attention_args &args, int64_t first) {
    const opdock_attention_plan &plan = args.plan;
    const int64_t rows = plan.group * plan.queries;
#pragma unroll 1
    for (int64_t row = first / plan.value_depth; row * plan.value_depth < first + 32; row++) {
        const Head head(plan, row / rows);
        const int64_t feature = first - row * plan.value_depth;
        if (head.batch < plan.batches)
            recompute_row<T>(args, head, row % rows, max(feature, int64_t{0}),
                             min(feature + 32, plan.value_depth));
    }
}

/* The bound leaves a thread the registers for all its loads. */
template <class T>
__global__ void __launch_bounds__(JOIN_THREADS, sizeof(T) == 8 ? 2 : 4)
    join(const __grid_constant__ attention_args args) {
    using Real = RealFor<T>;
    const opdock_attention_plan &plan = args.plan;
    const int64_t index = int64_t{blockIdx.x} * JOIN_THREADS + threadIdx.x;
    const int64_t feature = index % plan.value_depth;
    const Head head(plan, index / plan.value_depth / (plan.group * plan.queries));
    const int64_t row = index / plan.value_depth % head.rows();
    const Real *first = partial_of<Real>(args, head, row, 0);
    const int64_t row_start = head.row_start(plan.out, row);
    Real row_max = HIDDEN;
    Real total = 0, low_total = 0;
    Real sum = 0, low_sum = 0;
    await_previous_kernel();
    admit_next_kernel();
    const bool in_output = head.batch < plan.batches;
    for (int64_t done = 0; in_output && done < args.cut.parts; done += AT_ONCE) {
        Real part_maxima[AT_ONCE];
        Real totals[AT_ONCE];
        Real sums[AT_ONCE];
        const Real before = row_max;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const bool exists = done + i < args.cut.parts;
            const Real *partial = first + (done + i) * (PARTIAL_SUMS + plan.value_depth);
            part_maxima[i] = exists ? partial[PARTIAL_MAX] : HIDDEN;
            totals[i] = exists ? partial[PARTIAL_TOTAL] : 0;
            sums[i] = exists ? partial[PARTIAL_SUMS + feature] : 0;
            row_max = fmax(row_max, part_maxima[i]);
        }
        const Real kept = weight_of(before, row_max);
        total *= kept;
        low_total *= kept;
        sum *= kept;
        low_sum *= kept;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            low_total += weight_of(part_maxima[i], row_max) * totals[i];
            low_sum += weight_of(part_maxima[i], row_max) * sums[i];
        }
        carry(total, low_total);
        carry(sum, low_sum);
    }
    if (!__all_sync(~0U, !in_output || put_result<T>(args, row_start, feature, sum, total)))
        recompute<T>(args, index / 32 * 32);
}

} // namespace

const void *join_kernel(opdock_type type) {
    return with_float_type(type, [](auto element) {
        return reinterpret_cast<const void *>(&join<decltype(element)>);
    });
}
