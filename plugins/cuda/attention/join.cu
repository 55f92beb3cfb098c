/* Adds up what the parts of the keys gave, in their order. */
#include "rows.cuh"

namespace {

constexpr int AT_ONCE = 16; /* parts whose loads are on their way together */

template <class T>
__global__ void __launch_bounds__(JOIN_THREADS) join(const __grid_constant__ attention_work work) {
    using Real = RealFor<T>;
    const opdock_attention_plan &plan = work.plan;
    const int64_t index = int64_t{blockIdx.x} * JOIN_THREADS + threadIdx.x;
    const int64_t feature = index % plan.value_depth;
    const Head head(plan, index / plan.value_depth / (plan.group * plan.queries));
    const int64_t row = index / plan.value_depth % head.rows();
    const Real *first = partial_of<Real>(work, head, row, 0);
    const int64_t row_start = head.row_start(plan.out, row);
    Real most = HIDDEN;
    Real total = 0;
    Real sum = 0;
    await_previous_kernel();
    admit_next_kernel();
    if (head.batch >= plan.batches)
        return;
    for (int64_t done = 0; done < work.cut.parts; done += AT_ONCE) {
        Real mosts[AT_ONCE];
        Real totals[AT_ONCE];
        Real sums[AT_ONCE];
        const Real before = most;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const bool exists = done + i < work.cut.parts;
            const Real *partial = first + (done + i) * (SUMS + plan.value_depth);
            mosts[i] = exists ? partial[MOST] : HIDDEN;
            totals[i] = exists ? partial[TOTAL] : 0;
            sums[i] = exists ? partial[SUMS + feature] : 0;
            most = fmax(most, mosts[i]);
        }
        total *= weight_of(before, most);
        sum *= weight_of(before, most);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            total += weight_of(mosts[i], most) * totals[i];
            sum += weight_of(mosts[i], most) * sums[i];
        }
    }
    put_result<T>(work, row_start, feature, sum, total);
}

} // namespace

const void *join_kernel(opdock_type type) {
    return with_float_type(type, [](auto element) {
        return reinterpret_cast<const void *>(&join<decltype(element)>);
    });
}
