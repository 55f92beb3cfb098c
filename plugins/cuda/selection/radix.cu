/* Rows of any length, in passes over device memory. A block takes a span of a row, a tile at a time.
 *
 * `seek` finds the next 11 bits of the key of a given rank: blocks add their counts to the row's,
 * and the last to arrive picks the digit.
 *
 * `count`, `scan` and `scatter` move a row stably into the order of a digit: 8 bits of the key, for
 * a pass of a radix sort, or the side of the pivot that `seek` found. What moves is the elements' own
 * bits, so signed zeros and NaN payloads survive. In a tile, a warp ranks its elements by votes, and
 * they change places in shared memory so that each digit's run is written as one. */
#include "keys.cuh"

namespace {

using Count = unsigned long long;
constexpr int WARPS = SPAN_THREADS / WARP;
static_assert(int{SPAN_THREADS} == SORT_DIGITS, "a thread looks after each digit");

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

    DEVICE explicit Span(const radix_work &work)
        : index(blockIdx.x / work.spans), number(blockIdx.x % work.spans), row(work.rows, index),
          at(work.from.values ? work.from.values + index * work.from.pitch * W
                              : row.at[OPDOCK_ROW_X]),
          step(work.from.values ? W : work.rows.step[OPDOCK_ROW_X]), first(number * work.span),
          end(lesser(first + work.span, work.length)) {}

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

template <int W>
__global__ void __launch_bounds__(SPAN_THREADS) seek_digit(const __grid_constant__ radix_work work) {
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
    if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(&state.arrived, work.spans - 1) == work.spans - 1))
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

template <int W> struct Digits {
    Key<W> pivot;
    const radix_work &work;

    DEVICE Digits(const radix_work &all, uint32_t row)
        : pivot(all.seeks ? static_cast<Key<W>>(all.seeks[row].pivot) : 0), work(all) {}

    DEVICE uint32_t operator()(Key<W> key) const {
        return work.seeks ? (key >= pivot) + (key > pivot) : (key >> work.shift) % SORT_DIGITS;
    }
};

/* How often this thread's digit is in the span. */
template <int W>
DEVICE uint32_t count_digit(const Span<W> &span, const Digits<W> &digit_of, uint32_t *counts) {
    counts[threadIdx.x] = 0;
    __syncthreads();
    span.each_key(digit_of.work.rows.order, [&](Key<W> key) { atomicAdd(&counts[digit_of(key)], 1); });
    __syncthreads();
    return counts[threadIdx.x];
}

DEVICE Count *counts_of(const radix_work &work, uint32_t row, uint32_t span, uint32_t digit) {
    return work.counts + (size_t{row} * (work.spans + 1) + span) * SORT_DIGITS + digit;
}

template <int W>
__global__ void __launch_bounds__(SPAN_THREADS) count(const __grid_constant__ radix_work work) {
    __shared__ uint32_t counts[SORT_DIGITS];
    const Span<W> span(work);
    await_previous_kernel();
    *counts_of(work, span.index, span.number, threadIdx.x) =
        count_digit(span, Digits<W>(work, span.index), counts);
}

/* A block turns one digit's counts in one row into sums over the earlier spans. */
__global__ void __launch_bounds__(SPAN_THREADS) scan(const __grid_constant__ radix_work work) {
    constexpr int SHARE = MOST_SPANS / SPAN_THREADS;
    const uint32_t first = threadIdx.x * SHARE;
    Count *counts = counts_of(work, blockIdx.x / SORT_DIGITS, first, blockIdx.x % SORT_DIGITS);
    await_previous_kernel();
    Count own[SHARE], sum = 0;
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
        own[i] = first + i < work.spans ? counts[i * SORT_DIGITS] : 0;
        sum += own[i];
    }
    Count before = sum_before(sum);
#pragma unroll
    for (int i = 0; i < SHARE; before += own[i++])
        if (first + i <= work.spans) /* there are fewer than MOST_SPANS */
            counts[i * SORT_DIGITS] = before;
}

/* Where the span's first element with this thread's digit goes. */
template <int W>
DEVICE Count first_place(const radix_work &work, const Span<W> &span, const Digits<W> &digit_of,
                         uint32_t *spare) {
    const Count *counts = counts_of(work, span.index, 0, threadIdx.x);
    Count total = 0, earlier = 0;
    if (work.spans == 1) {
        total = count_digit(span, digit_of, spare);
    } else if (work.spans <= FEW_SPANS) {
#pragma unroll 4
        for (uint32_t number = 0; number < work.spans; number++) {
            earlier = number == span.number ? total : earlier;
            total += counts[number * SORT_DIGITS];
        }
    } else {
        earlier = counts[span.number * SORT_DIGITS];
        total = counts[work.spans * SORT_DIGITS];
    }
    return sum_before(total) + earlier;
}

/* How many earlier elements of the warp have this digit. `counts` is the warp's own. */
DEVICE uint32_t rank_in_warp(uint32_t digit, bool few_digits, uint32_t *counts) {
    uint32_t alike = ALL_LANES;
#pragma unroll
    for (int bit = 0; bit < SORT_BITS; bit++) {
        if (bit == 2 && few_digits)
            break;
        const bool set = digit & 1U << bit;
        const uint32_t votes = __ballot_sync(ALL_LANES, set);
        alike &= set ? votes : ~votes;
    }
    const uint32_t rank = counts[digit] + __popc(alike & ((1U << threadIdx.x % WARP) - 1));
    __syncwarp();
    if (alike >> threadIdx.x % WARP == 1)
        counts[digit] = rank + 1;
    __syncwarp();
    return rank;
}

template <int W, class Index>
__global__ void __launch_bounds__(SPAN_THREADS, 3) scatter(const __grid_constant__ radix_work work) {
    constexpr uint32_t SIZE = W + sizeof(Index) <= 8 ? TILE : TILE / 2, SHARE = SIZE / SPAN_THREADS;
    __shared__ Word<W> values[SIZE];
    __shared__ Index indices[SIZE];
    __shared__ uint32_t counts[WARPS][SORT_DIGITS];
    __shared__ Index shifts[SORT_DIGITS]; /* from a digit's slots in the tile to its places */
    const rows &rows = work.rows;
    const Span<W> span(work);
    const uint32_t warp = threadIdx.x / WARP, own_first = warp * WARP * SHARE + threadIdx.x % WARP;
    const Index *from = reinterpret_cast<Index *>(work.from.indices) + span.index * work.from.pitch;
    await_previous_kernel();
    const Digits<W> digit_of(work, span.index);
    Index next_place = static_cast<Index>(first_place(work, span, digit_of, counts[0]));

    for (int64_t tile = span.first; tile < span.end; tile += SIZE) {
        const uint32_t size = static_cast<uint32_t>(lesser<int64_t>(SIZE, span.end - tile));
        const char *own = span.at + (tile + own_first) * span.step;
        Key<W> bits[SHARE];
        uint32_t ranks[SHARE]; /* each with its digit */
#pragma unroll
        for (uint32_t i = 0; i < SHARE; i++, own += WARP * span.step)
            bits[i] = own_first + i * WARP < size ? load<W>(own) : 0;
#pragma unroll
        for (int w = 0; w < WARPS; w++)
            counts[w][threadIdx.x] = 0;
        __syncthreads();
#pragma unroll
        for (uint32_t i = 0; i < SHARE; i++) { /* what is past the end sorts last */
            const uint32_t digit = own_first + i * WARP < size
                                       ? digit_of(key_of<W>(bits[i], rows.order))
                                       : SORT_DIGITS - 1;
            ranks[i] = rank_in_warp(digit, work.seeks, counts[warp]) * SORT_DIGITS + digit;
        }
        __syncthreads();
        uint32_t by_warp[WARPS], total = 0;
#pragma unroll
        for (int w = 0; w < WARPS; w++) {
            by_warp[w] = total;
            total += counts[w][threadIdx.x];
        }
        const uint32_t first_slot = sum_before(total);
#pragma unroll
        for (int w = 0; w < WARPS; w++)
            counts[w][threadIdx.x] = first_slot + by_warp[w];
        shifts[threadIdx.x] = next_place - first_slot;
        next_place += total;
        __syncthreads();
#pragma unroll
        for (uint32_t i = 0; i < SHARE; i++) {
            ranks[i] = counts[warp][ranks[i] % SORT_DIGITS] + ranks[i] / SORT_DIGITS;
            values[ranks[i]] = static_cast<Word<W>>(bits[i]);
        }
        if (rows.index_bytes) {
            Index positions[SHARE];
#pragma unroll
            for (uint32_t i = 0; i < SHARE; i++) {
                const Index position = static_cast<Index>(tile) + own_first + i * WARP;
                positions[i] = work.from.values && own_first + i * WARP < size ? from[position] : position;
            }
#pragma unroll
            for (uint32_t i = 0; i < SHARE; i++)
                indices[ranks[i]] = positions[i];
        }
        __syncthreads();
#pragma unroll 4
        for (uint32_t slot = threadIdx.x; slot < size; slot += SPAN_THREADS) {
            const Word<W> value = values[slot];
            const Index place = shifts[digit_of(key_of<W>(value, rows.order))] + slot;
            const Index position = rows.index_bytes ? indices[slot] : 0;
            if (static_cast<int64_t>(place) >= (work.to.values ? work.to.pitch : rows.kept))
                continue;
            if (!work.to.values) {
                span.row.template emit<W>(rows, static_cast<int64_t>(place), static_cast<int64_t>(position), [&] { return value; });
                continue;
            }
            const int64_t at = span.index * work.to.pitch + place;
            reinterpret_cast<Word<W> *>(work.to.values)[at] = value;
            if (rows.index_bytes)
                reinterpret_cast<Index *>(work.to.indices)[at] = position;
        }
    }
}

} // namespace

const void *seek_kernel(int width) {
    return KERNEL_OF_WIDTH(width, seek_digit);
}

const void *count_kernel(int width) {
    return KERNEL_OF_WIDTH(width, count);
}

const void *scan_kernel(void) {
    return reinterpret_cast<const void *>(&scan);
}

const void *scatter_kernel(int width, bool wide_indices) {
    return wide_indices ? KERNEL_OF_WIDTH(width, scatter, uint64_t)
                        : KERNEL_OF_WIDTH(width, scatter, uint32_t);
}
