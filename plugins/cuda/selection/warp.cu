/* Rows of up to 512 elements, in registers.
 *
 * A lane loads 8 or 16 adjacent elements, so a row takes 1 to 32 lanes and a warp takes 32 to 1
 * rows. They find the first k by a tournament, or sort the whole row by a bitonic network. Only the
 * chosen positions pass through shared memory, so that the lanes write adjacent outputs; the values
 * are read again, from L1. */
#include "tournament.cuh"

namespace {

template <int W, int N>
DEVICE void load_keys(const rows &rows, const Row &row, uint32_t first, Key<W> (&keys)[N]) {
    using Share = Packed<W, W * N>;
    const char *from = row.element(rows, OPDOCK_ROW_X, first);
    const int valid = static_cast<int>(rows.length) - static_cast<int>(first);
    Share share = {};
    if (valid >= N && rows.step[OPDOCK_ROW_X] == W &&
        reinterpret_cast<uintptr_t>(from) % alignof(Share) == 0) {
        share = reinterpret_cast<const Share *>(from)->keys(rows.order);
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            if (i < valid)
                share.words[i / Share::PER_WORD] |=
                    Key<W>{load<W>(from + i * rows.step[OPDOCK_ROW_X])}
                    << i % Share::PER_WORD * 8 * W;
        share = share.keys(rows.order);
#pragma unroll
        for (int i = 0; i < N; i++)
            if (i >= valid)
                share.words[i / Share::PER_WORD] |= Key<W>{static_cast<Word<W>>(~Word<W>{0})}
                                                    << i % Share::PER_WORD * 8 * W;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        keys[i] = share[i];
}

/* Each lane keeps the lesser or the greater of its entries and its partner's. */
template <bool MIRROR, class T>
DEVICE void trade(T (&own)[LANE_ELEMENTS], unsigned mask, bool upper) {
    T theirs[LANE_ELEMENTS];
#pragma unroll
    for (int i = 0; i < LANE_ELEMENTS; i++)
        theirs[i] = from_lane_xor(own[MIRROR ? LANE_ELEMENTS - 1 - i : i], mask);
#pragma unroll
    for (int i = 0; i < LANE_ELEMENTS; i++) {
        if constexpr (std::is_integral_v<T>)
            own[i] = upper ? greater(own[i], theirs[i]) : lesser(own[i], theirs[i]);
        else
            own[i] = (theirs[i] < own[i]) != upper ? theirs[i] : own[i];
    }
}

template <class T> DEVICE void sort_across(T (&own)[LANE_ELEMENTS], unsigned lanes) {
    sort_own(own);
#pragma unroll 1
    for (unsigned run = 1; run < lanes; run *= 2) {
        trade<true>(own, 2 * run - 1, threadIdx.x & run);
#pragma unroll 1
        for (unsigned distance = run / 2; distance; distance /= 2)
            trade<false>(own, distance, threadIdx.x & distance);
#pragma unroll
        for (int gap = LANE_ELEMENTS / 2; gap; gap /= 2)
#pragma unroll
            for (int i = 0; i < LANE_ELEMENTS; i++)
                if (!(i & gap))
                    put_in_order(own[i], own[i | gap]);
    }
}

template <int W>
DEVICE void network(const Key<W> (&keys)[LANE_ELEMENTS], unsigned lanes, uint16_t *chosen) {
    const uint32_t first = (threadIdx.x & (lanes - 1)) * LANE_ELEMENTS;
    std::conditional_t<W <= 2, uint32_t, Entry<Key<W>>> own[LANE_ELEMENTS];
#pragma unroll
    for (uint32_t i = 0; i < LANE_ELEMENTS; i++) {
        if constexpr (W <= 2)
            own[i] = keys[i] << 16 | (first + i);
        else
            own[i] = {first + i, keys[i]};
    }
    sort_across(own, lanes);
#pragma unroll
    for (int i = 0; i < LANE_ELEMENTS; i++) {
        if constexpr (W <= 2)
            chosen[first + i] = static_cast<uint16_t>(own[i]);
        else
            chosen[first + i] = static_cast<uint16_t>(own[i].position);
    }
    __syncwarp();
}

template <int W, int N, bool WHOLE>
__global__ void __launch_bounds__(WARP_THREADS) short_rows(const __grid_constant__ warp_args args) {
    const rows &rows = args.rows;
    const unsigned lanes = 1U << args.lanes_log2;
    const unsigned lane = threadIdx.x & (lanes - 1);
    const int64_t index = (int64_t{blockIdx.x} * WARP_THREADS + threadIdx.x) >> args.lanes_log2;
    const Row row(rows, lesser(index, rows.count - 1)); /* spare lanes must still shuffle */
    const uint32_t kept = static_cast<uint32_t>(rows.kept);
    await_previous_kernel();

    Key<W> keys[N];
    load_keys<W>(rows, row, lane * N, keys);
    uint16_t *chosen;
    if constexpr (WHOLE) {
        __shared__ __align__(16) uint16_t positions[WARP_THREADS * N];
        chosen = positions + (threadIdx.x - lane) * N;
        network<W>(keys, lanes, chosen);
    } else {
        __shared__ Arena<W, N> arena;
        chosen = arena.chosen(lanes);
        tournament<W>(keys, lanes, kept, arena);
    }
    if (index >= rows.count)
        return;
#pragma unroll 1
    for (uint32_t place = lane; place < kept; place += lanes) {
        const uint32_t position = chosen[place];
        row.emit<W>(rows, place, position,
                    [&] { return load<W>(row.element(rows, OPDOCK_ROW_X, position)); });
    }
}

} // namespace

const void *tournament_kernel(int width, int lane_elements) {
    return lane_elements == LANE_ELEMENTS
               ? KERNEL_OF_WIDTH(width, short_rows, LANE_ELEMENTS, false)
               : KERNEL_OF_WIDTH(width, short_rows, MAX_LANE_ELEMENTS, false);
}

const void *network_kernel(int width) {
    return KERNEL_OF_WIDTH(width, short_rows, LANE_ELEMENTS, true);
}
