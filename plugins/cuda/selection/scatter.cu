/* `count`, `scan` and `scatter` move a row stably into the order of a digit: 8 bits of the key, for
 * a pass of a radix sort, or the side of the pivot that radix_select.cu found.
 *
 * Where values are wanted, what moves is the elements' own bits, so signed zeros and NaN payloads
 * survive. A block takes its span a tile at a time. Each warp ranks its elements, and they change
 * places in shared memory so that each digit's run is written as one. */
#include "span.cuh"

namespace {

static_assert(int{SPAN_THREADS} == SORT_DIGITS, "a thread looks after each digit");

template <int W> struct Digits {
    Key<W> pivot;
    const radix_args &args;

    DEVICE Digits(const radix_args &all, uint32_t row)
        : pivot(all.searches ? static_cast<Key<W>>(all.searches[row].pivot) : 0), args(all) {}

    DEVICE uint32_t operator()(Key<W> key) const {
        return args.searches ? (key >= pivot) + (key > pivot) : (key >> args.shift) % SORT_DIGITS;
    }

    /* The same for the first key of each word, with one branch for them all. */
    template <class Keys, int N>
    DEVICE void of_words(const Keys &keys, uint32_t (&digits)[N]) const {
        if (args.searches) {
#pragma unroll
            for (int i = 0; i < N; i++)
                digits[i] = (*this)(keys[i * keys.PER_WORD]);
        } else {
#pragma unroll
            for (int i = 0; i < N; i++)
                digits[i] = (keys.words[i] >> args.shift) % SORT_DIGITS;
        }
    }
};

/* How often this thread's digit is in the span. */
template <int W>
DEVICE uint32_t count_digit(const Span<W> &span, const Digits<W> &digit_of, uint32_t *counts) {
    counts[threadIdx.x] = 0;
    __syncthreads();
    span.each_key(digit_of.args.rows.order,
                  [&](Key<W> key) { atomicAdd(&counts[digit_of(key)], 1); });
    __syncthreads();
    return counts[threadIdx.x];
}

/* A digit's counts in a row: one for each span, and then their total. */
DEVICE Count *counts_of(const radix_args &args, uint32_t row, uint32_t digit) {
    return args.counts + (size_t{row} * SORT_DIGITS + digit) * (args.spans + 1);
}

template <int W>
__global__ void __launch_bounds__(SPAN_THREADS) count(const __grid_constant__ radix_args args) {
    __shared__ uint32_t counts[SORT_DIGITS];
    const Span<W> span(args);
    await_previous_kernel();
    counts_of(args, span.index, threadIdx.x)[span.number] =
        count_digit(span, Digits<W>(args, span.index), counts);
}

/* A block turns one digit's counts in one row into sums over the earlier spans. */
__global__ void __launch_bounds__(SPAN_THREADS) scan(const __grid_constant__ radix_args args) {
    const uint32_t share = args.spans / SPAN_THREADS + 1, first = threadIdx.x * share;
    Count *counts = counts_of(args, blockIdx.x / SORT_DIGITS, blockIdx.x % SORT_DIGITS);
    await_previous_kernel();
    Count sum = 0;
#pragma unroll 8
    for (uint32_t span = first; span < lesser(first + share, args.spans); span++)
        sum += counts[span];
    Count before = sum_before(sum);
    for (uint32_t span = first; span < lesser(first + share, args.spans + 1); span++) {
        const Count own = span < args.spans ? counts[span] : 0;
        counts[span] = before;
        before += own;
    }
}

/* Where the span's first element with this thread's digit goes. */
template <int W>
DEVICE Count first_place(const radix_args &args, const Span<W> &span, const Digits<W> &digit_of,
                         uint32_t *spare) {
    const Count *counts = counts_of(args, span.index, threadIdx.x);
    Count total = 0, earlier = 0;
    if (args.spans == 1) {
        total = count_digit(span, digit_of, spare);
    } else if (args.spans <= FEW_SPANS) {
#pragma unroll 4
        for (uint32_t number = 0; number < args.spans; number++) {
            earlier = number == span.number ? total : earlier;
            total += counts[number];
        }
    } else {
        earlier = counts[span.number];
        total = counts[args.spans];
    }
    return sum_before(total) + earlier;
}

/* The lanes that have this lane's digit. They find each other in `match_masks`, which is the warp's
 * own and is zero between calls; or by votes where the digits are so few that they would queue
 * there. */
template <bool SIDES> DEVICE uint32_t lanes_alike(uint32_t digit, uint32_t *match_masks) {
    if (SIDES) {
        const uint32_t odd = __ballot_sync(ALL_LANES, digit & 1),
                       high = __ballot_sync(ALL_LANES, digit & 2);
        return (digit & 1 ? odd : ~odd) & (digit & 2 ? high : ~high);
    }
    atomicOr(&match_masks[digit], 1U << threadIdx.x % WARP);
    __syncwarp();
    return match_masks[digit];
}

/* Puts above each digit how many earlier elements of the warp have it. */
template <bool SIDES, int N>
DEVICE void rank_in_warp(uint32_t (&digits)[N], uint32_t *counts, uint32_t *match_masks) {
    const uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int i = 0; i < N; i++) {
        const uint32_t digit = digits[i], alike = lanes_alike<SIDES>(digit, match_masks);
        const uint32_t rank = counts[digit] + __popc(alike & ((1U << lane) - 1));
        __syncwarp();
        if (alike >> lane == 1) {
            counts[digit] = rank + 1;
            if (!SIDES)
                match_masks[digit] = 0;
        }
        __syncwarp();
        digits[i] += rank * SORT_DIGITS;
    }
}

/* Where a scatter writes one row. */
struct Target {
    char *values, *indices;
    int64_t value_step, index_step, length;
    bool wide_indices, halved;
};

template <int W, class Index> DEVICE Target target_of(const radix_args &args, const Span<W> &span) {
    const rows &rows = args.rows;
    const int width = args.halved ? W / 2 : W;
    if (args.to.values)
        return {args.to.values + span.index * args.to.pitch * width,
                args.to.indices + span.index * args.to.pitch * sizeof(Index),
                width,
                sizeof(Index),
                args.to.pitch,
                sizeof(Index) == 8,
                args.halved};
    return {rows.at[OPDOCK_ROW_VALUES] ? span.row.at[OPDOCK_ROW_VALUES] : nullptr,
            span.row.at[OPDOCK_ROW_INDICES],
            rows.step[OPDOCK_ROW_VALUES],
            rows.step[OPDOCK_ROW_INDICES],
            rows.kept,
            rows.index_bytes == 8,
            false};
}

DEVICE void prefetch_lines(const char *at, int64_t bytes) {
    for (int64_t line = threadIdx.x * 128; line < bytes; line += SPAN_THREADS * 128)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(at + line));
}

template <int W, class Index> struct Tile {
    static constexpr uint32_t SIZE = W + sizeof(Index) <= 8 ? TILE : TILE / 2;
    static constexpr uint32_t SHARE = SIZE / SPAN_THREADS;
    Word<W> values[SIZE];
    union {
        Index indices[SIZE];
        uint32_t match_masks[WARPS][SORT_DIGITS];
    };
    uint8_t digits[SIZE];
    uint32_t counts[WARPS][SORT_DIGITS];
    Index shifts[SORT_DIGITS]; /* from a digit's slots in the tile to its places in the row */

    /* Turns the warps' counts of this thread's digit into their first slots. */
    DEVICE void assign_slots(Index &next_place) {
        uint32_t by_warp[WARPS], total = 0;
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) {
            by_warp[warp] = total;
            total += counts[warp][threadIdx.x];
        }
        const uint32_t first_slot = sum_before(total);
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++)
            counts[warp][threadIdx.x] = first_slot + by_warp[warp];
        shifts[threadIdx.x] = next_place - first_slot;
        next_place += total;
    }

    template <class Written> DEVICE void write(const Target &to, uint32_t size) const {
#pragma unroll 4
        for (uint32_t slot = threadIdx.x; slot < size; slot += SPAN_THREADS) {
            const Index place = shifts[digits[slot]] + slot;
            if (place >= static_cast<Index>(to.length))
                continue;
            char *value = to.values + place * to.value_step;
            if (!std::is_void_v<Written> && W > 1 && to.halved)
                *reinterpret_cast<Word<(W + 1) / 2> *>(value) = values[slot] >> 4 * W;
            else if (to.values)
                *reinterpret_cast<Word<W> *>(value) = values[slot];
            if constexpr (!std::is_void_v<Written>)
                *reinterpret_cast<Written *>(to.indices + place * to.index_step) =
                    static_cast<Written>(indices[slot]);
        }
    }
};

template <int W, class Index>
__global__ void __launch_bounds__(SPAN_THREADS, 3)
    scatter(const __grid_constant__ radix_args args) {
    __shared__ Tile<W, Index> tile;
    constexpr uint32_t SIZE = tile.SIZE, SHARE = tile.SHARE;
    const bool indexed = args.rows.index_bytes;
    const Span<W> span(args);
    const uint32_t warp = threadIdx.x / WARP, own = warp * WARP * SHARE + threadIdx.x % WARP;
    const Index *from = reinterpret_cast<Index *>(args.from.indices) + span.index * args.from.pitch;
    await_previous_kernel();
    const auto prefetch_tile = [&](int64_t first) {
        const int64_t size = lesser<int64_t>(SIZE, span.end - first);
        if (span.step == W)
            prefetch_lines(span.at + first * W, size * W);
        if (indexed && args.from.values)
            prefetch_lines(reinterpret_cast<const char *>(from + first),
                           size * int64_t{sizeof(Index)});
    };
    prefetch_tile(span.first);
    const Digits<W> digit_of(args, span.index);
    Index next_place = static_cast<Index>(first_place(args, span, digit_of, tile.counts[0]));

    for (int64_t first = span.first; first < span.end; first += SIZE) {
        const uint32_t size = static_cast<uint32_t>(lesser<int64_t>(SIZE, span.end - first));
        const char *at = span.at + (first + own) * span.step;
        Packed<W, SHARE * sizeof(Key<W>)> bits; /* an element to a word */
#pragma unroll
        for (uint32_t i = 0; i < SHARE; i++, at += WARP * span.step)
            bits.words[i] =
                own + i * WARP < size ? __ldcs(reinterpret_cast<const Word<W> *>(at)) : 0;
        prefetch_tile(first + size);
        __syncthreads();
#pragma unroll
        for (int w = 0; w < WARPS; w++)
            tile.counts[w][threadIdx.x] = tile.match_masks[w][threadIdx.x] = 0;
        __syncthreads();

        uint32_t slots[SHARE]; /* at first digits; what is past the end sorts last */
        const auto keys = bits.keys(args.rows.order);
        digit_of.of_words(keys, slots);
        if (args.as_keys)
            bits = keys;
#pragma unroll
        for (uint32_t i = 0; i < SHARE; i++)
            slots[i] = own + i * WARP < size ? slots[i] : SORT_DIGITS - 1;
        if (args.searches)
            rank_in_warp<true>(slots, tile.counts[warp], tile.match_masks[warp]);
        else
            rank_in_warp<false>(slots, tile.counts[warp], tile.match_masks[warp]);
        __syncthreads();
        tile.assign_slots(next_place);
        __syncthreads();
#pragma unroll
        for (uint32_t i = 0; i < SHARE; i++) {
            const uint32_t digit = slots[i] % SORT_DIGITS;
            slots[i] = tile.counts[warp][digit] + slots[i] / SORT_DIGITS;
            tile.values[slots[i]] = static_cast<Word<W>>(bits.words[i]);
            tile.digits[slots[i]] = static_cast<uint8_t>(digit);
        }
        if (indexed) {
            Index positions[SHARE];
#pragma unroll
            for (uint32_t i = 0; i < SHARE; i++) {
                positions[i] = static_cast<Index>(first) + own + i * WARP;
                if (args.from.values && own + i * WARP < size)
                    positions[i] = __ldcs(from + first + own + i * WARP);
            }
#pragma unroll
            for (uint32_t i = 0; i < SHARE; i++)
                tile.indices[slots[i]] = positions[i];
        }
        __syncthreads();

        const Target to = target_of<W, Index>(args, span);
        if (!indexed)
            tile.template write<void>(to, size);
        else if (to.wide_indices)
            tile.template write<uint64_t>(to, size);
        else
            tile.template write<uint32_t>(to, size);
    }
}

} // namespace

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
