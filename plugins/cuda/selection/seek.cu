/* Finds the next 11 bits of the key of a given rank. Each block counts the digits in its span and
 * adds them to the row's counts, and the last to arrive picks the digit. */
#include "span.cuh"

namespace {

template <int W>
__global__ void __launch_bounds__(SPAN_THREADS)
    seek_digit(const __grid_constant__ radix_work work) {
    constexpr int SHARE = SEEK_DIGITS / SPAN_THREADS;
    __shared__ uint32_t counts[SEEK_DIGITS];
    const Span<W> span(work);
    seek &state = work.seeks[span.index];
    for (int digit = threadIdx.x; digit < SEEK_DIGITS; digit += SPAN_THREADS)
        counts[digit] = 0;
    __syncthreads();
    await_previous_kernel();
    const Count pivot = state.pivot, below = state.below;
    span.each_key(work.rows.order, [&](Key<W> key) {
        const Key<W> digit = (key ^ static_cast<Key<W>>(pivot)) >> work.shift;
        if (digit < 1U << work.bits)
            atomicAdd(&counts[digit], 1);
    });
    __syncthreads();
    for (int digit = threadIdx.x; digit < SEEK_DIGITS; digit += SPAN_THREADS)
        if (counts[digit])
            atomicAdd(&state.counts[digit], Count{counts[digit]});
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 &&
                          atomicInc(&state.arrived, work.spans - 1) == work.spans - 1))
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
    const Count rank = work.rows.kth < 0 ? work.rows.kept - 1 : work.rows.kth;
    Count before = below + sum_before(sum);
#pragma unroll
    for (int i = 0; i < SHARE; before += own[i++]) {
        if (before <= rank && rank < before + own[i]) {
            state.pivot = pivot | Count{threadIdx.x * SHARE + i} << work.shift;
            state.below = before;
        }
    }
}

} // namespace

const void *seek_kernel(int width) {
    return KERNEL_OF_WIDTH(width, seek_digit);
}
