/* A block's span of a row of any length, for the kernels that pass over device memory. */
#pragma once

#include "keys.cuh"

using Count = unsigned long long;
constexpr int WARPS = SPAN_THREADS / WARP;

/* The sum over the threads before this one. */
template <class T> DEVICE T sum_before(T value) {
    __shared__ T totals[WARPS];
    T through = warp_running_sum(value);
    if (threadIdx.x % WARP == WARP - 1)
        totals[threadIdx.x / WARP] = through;
    __syncthreads();
#pragma unroll
    for (unsigned warp = 0; warp < WARPS - 1; warp++)
        through += warp < threadIdx.x / WARP ? totals[warp] : 0;
    __syncthreads();
    return through - value;
}

template <int W> struct Span {
    uint32_t index, number; /* of the row in the launch, and of the span in the row */
    Row row;
    const char *at; /* the row's elements */
    int64_t step, first, end;

    DEVICE explicit Span(const radix_args &args)
        : index(blockIdx.x / args.spans), number(blockIdx.x % args.spans), row(args.rows, index),
          at(args.from.values ? args.from.values + index * args.from.pitch * W
                              : row.at[OPDOCK_ROW_X]),
          step(args.from.values ? W : args.rows.step[OPDOCK_ROW_X]), first(number * args.span),
          end(lesser(first + args.span, args.length)) {}

    /* In any order, by vectors where the span allows. */
    template <class F> DEVICE void each_key(const order &order, F f) const {
        constexpr int LOADS = 4, COUNT = Packed<W>::COUNT;
        const char *start = at + first * step;
        const uint32_t length = static_cast<uint32_t>(end - first);
        const uint32_t skew = -reinterpret_cast<uintptr_t>(start) % VECTOR_BYTES / W;
        const uint32_t head = step == W ? lesser(skew, length) : length;
        const uint32_t vectors = (length - head) / COUNT;
        const Packed<W> *body = reinterpret_cast<const Packed<W> *>(start + head * step);
        for (uint32_t next = threadIdx.x; next < vectors; next += LOADS * SPAN_THREADS) {
            Packed<W> loaded[LOADS];
#pragma unroll
            for (int l = 0; l < LOADS; l++)
                loaded[l] = body[lesser(next + l * SPAN_THREADS, vectors - 1)];
#pragma unroll
            for (int l = 0; l < LOADS; l++) {
                const Packed<W> keys = loaded[l].keys(order);
#pragma unroll
                for (int i = 0; i < COUNT; i++)
                    if (next + l * SPAN_THREADS < vectors)
                        f(keys[i]);
            }
        }
#pragma unroll 4
        for (uint32_t i = threadIdx.x; i < length - vectors * COUNT; i += SPAN_THREADS)
            f(key_of<W>(load<W>(start + (i < head ? i : i + vectors * COUNT) * step), order));
    }
};
