/* Finds the next 11 bits of the key of a given rank. Each block counts the digits in its span and
 * adds them to the row's counts, and the last to arrive picks the digit. */
#include "span.cuh"

namespace {

template <int W>
__global__ void __launch_bounds__(SPAN_THREADS)
    select_digit(const __grid_constant__ radix_args args) {
    constexpr int SHARE = SELECT_DIGITS / SPAN_THREADS;
    __shared__ uint32_t counts[SELECT_DIGITS];
    const Span<W> span(args);
    pivot_search &state = args.searches[span.index];
    for (int digit = threadIdx.x; digit < SELECT_DIGITS; digit += SPAN_THREADS)
        counts[digit] = 0;
    __syncthreads();
    await_previous_kernel();
    const Count pivot = state.pivot, below = state.below;
    span.each_key(args.rows.order, [&](Key<W> key) {
        const Key<W> digit = (key ^ static_cast<Key<W>>(pivot)) >> args.shift;
        if (digit < 1U << args.bits)
            atomicAdd(&counts[digit], 1);
    });
    __syncthreads();
    for (int digit = threadIdx.x; digit < SELECT_DIGITS; digit += SPAN_THREADS)
        if (counts[digit])
            atomicAdd(&state.counts[digit], Count{counts[digit]});
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 &&
                          atomicInc(&state.arrived, args.spans - 1) == args.spans - 1))
        return;

    __threadfence();
    Count own[SHARE], sum = 0;
#pragma unroll
    for (int i = 0; i < SHARE; i++)
        own[i] = __ldcg(&state.counts[threadIdx.x * SHARE + i]);
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        state.counts[threadIdx.x * SHARE + i] = 0;
        sum += own[i];
    }
    const Count rank = args.rows.kth < 0 ? args.rows.kept - 1 : args.rows.kth;
    Count before = below + sum_before(sum);
#pragma unroll
    for (int i = 0; i < SHARE; before += own[i++]) {
        if (before <= rank && rank < before + own[i]) {
            state.pivot = pivot | Count{threadIdx.x * SHARE + i} << args.shift;
            state.below = before;
        }
    }
}

} // namespace

const void *radix_select_kernel(int width) {
    return KERNEL_OF_WIDTH(width, select_digit);
}
