/* Merges the partial results of a call whose keys were split, in the order of the parts. */
#include "carry.cuh"
#include "recompute.cuh"

namespace {

/* The last entry of a ragged call that does not start after the query. */
DEVICE int64_t entry_of_query(const attention_args &args, int64_t query) {
    int64_t low = 0;
    for (int64_t high = args.plan.batches; high - low > 1;) {
        const int64_t middle = (low + high) / 2;
        (opdock_query_offset(&args.plan, args.q_offsets, middle) <= query ? low : high) = middle;
    }
    return low;
}

/* A lane has FEATURES features, 32 apart, and loads AT_ONCE parts together. */
template <class Real, int FEATURES, int AT_ONCE> struct Merged {
    Real row_max = HIDDEN, total = 0, sums[FEATURES] = {};

    DEVICE Merged(const attention_args &args, const Real *first, int feature) {
        const int features = static_cast<int>(args.plan.value_depth);
        const int parts = static_cast<int>(args.cut.parts);
        Real low_total = 0, low_sums[FEATURES] = {};
#pragma unroll 1
        for (int done = 0; done < parts; done += AT_ONCE) {
            Real part_maxima[AT_ONCE];
            Real totals[AT_ONCE];
            Real part_sums[AT_ONCE][FEATURES];
            const Real before = row_max;
            EACH (i, AT_ONCE) {
                const bool exists = done + i < parts;
                const Real *partial = first + int64_t{done + i} * (PARTIAL_SUMS + features);
                part_maxima[i] = exists ? partial[PARTIAL_MAX] : HIDDEN;
                totals[i] = exists ? partial[PARTIAL_TOTAL] : 0;
                EACH (j, FEATURES)
                    part_sums[i][j] = exists && feature + 32 * j < features
                                          ? partial[PARTIAL_SUMS + feature + 32 * j]
                                          : 0;
                row_max = fmax(row_max, part_maxima[i]);
            }
            const Real kept = weight_of(before, row_max);
            total *= kept;
            low_total *= kept;
            EACH (j, FEATURES) {
                sums[j] *= kept;
                low_sums[j] *= kept;
            }
            EACH (i, AT_ONCE) {
                const Real weight = weight_of(part_maxima[i], row_max);
                low_total += weight * totals[i];
                EACH (j, FEATURES)
                    low_sums[j] += weight * part_sums[i][j];
            }
            carry(total, low_total);
            EACH (j, FEATURES)
                carry(sums[j], low_sums[j]);
        }
    }
};

/* Keys are split only where the rows are few, so those fit in an int. The bound leaves a thread the
 * registers for all its loads. */
template <class Real, int FEATURES, int AT_ONCE>
__global__ void __launch_bounds__(JOIN_THREADS, sizeof(Real) == 8 ? 2
                                                : FEATURES > 1    ? 8
                                                                  : 4)
    join(const __grid_constant__ attention_args args) {
    constexpr int SLICE = 32 * FEATURES;
    const opdock_attention_plan &plan = args.plan;
    const int features = static_cast<int>(plan.value_depth);
    const uint32_t slices = (max(features, 1) + SLICE - 1) / SLICE;
    const auto head_rows = static_cast<uint32_t>(plan.group * plan.queries);
    const uint32_t warp = blockIdx.x * (JOIN_THREADS / 32) + threadIdx.x / 32;
    const uint32_t heads = warp / slices / head_rows;
    const uint32_t batch = quotient(heads, args.by_key_heads);
    const int first = warp % slices * SLICE;
    int index = warp / slices - heads * head_rows;
    await_previous_kernel();
    admit_next_kernel();
    if (batch >= (plan.ragged ? 1 : plan.batches))
        return;
    const Head<int64_t> head(args,
                             plan.ragged ? entry_of_query(args, query_of_row(args, index)) : batch,
                             heads - batch * plan.key_heads);
    index -= static_cast<int>(head.first_query * plan.group);
    if (index < 0 || index >= head.rows())
        return;
    const int feature = first + lane();
    const Merged<Real, FEATURES, AT_ONCE> merged(args, head.partial<Real>(index, 0), feature);
    const Row<int64_t> row = head.row(index);
    const Real divisor = row.end(args, merged.row_max, merged.total, feature == 0);
    bool finite = true;
    EACH (j, FEATURES)
        if (feature + 32 * j < features)
            finite &= row.put(args, feature + 32 * j, result_of(args, merged.sums[j], divisor));
    if (!__all_sync(~0U, finite))
        recompute_row(head, row, first, min(first + SLICE, features));
}

template <class Real, int FEATURES, int AT_ONCE> attention_kernel kernel_of() {
    return {reinterpret_cast<const void *>(&join<Real, FEATURES, AT_ONCE>),
            1,
            32 * FEATURES,
            0,
            JOIN_THREADS,
            0,
            0};
}

} // namespace

/* Where the parts are few, the rows are many. */
attention_kernel join_kernel(const attention_args *args) {
    if (needs_f64(&args->plan))
        return kernel_of<double, 1, 16>();
    return args->cut.parts <= 8 ? kernel_of<float, 4, 4>() : kernel_of<float, 1, 16>();
}
