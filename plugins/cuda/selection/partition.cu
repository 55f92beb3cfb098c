/* Partitions a row whose keys fit in shared memory, on a team.
 *
 * It narrows down to the kth key, and then writes the lesser, the equal and the greater elements,
 * each in their old order. A warp takes a stretch of the row, and places its elements by votes. */
#include "cut.cuh"
#include "line.cuh"

namespace {

/* How many keys of the warps before this one are below the window, and how many inside it. */
template <int W>
DEVICE uint2 count_before(const Team &team, const Word<W> *keys, uint32_t first, uint32_t end,
                          Window<Key<W>> window) {
    if (team.size == WARP)
        return {0, 0};
    const uint32_t lane = team.rank % WARP, warp = team.rank / WARP;
    uint2 own = {0, 0}, *slots = reinterpret_cast<uint2 *>(team.bins);
#pragma unroll 4
    for (uint32_t i = first + lane; i < end; i += WARP) {
        own.x += keys[i] < window.low;
        own.y += keys[i] - window.low <= window.high - window.low;
    }
    own = {__reduce_add_sync(ALL_LANES, own.x), __reduce_add_sync(ALL_LANES, own.y)};
    if (lane == 0)
        slots[warp] = own;
    __syncthreads();
    own = lane < warp ? slots[lane] : uint2{0, 0};
    return {__reduce_add_sync(ALL_LANES, own.x), __reduce_add_sync(ALL_LANES, own.y)};
}

template <int W>
__global__ void __launch_bounds__(MAX_TEAM_THREADS)
    partition(const __grid_constant__ block_args args) {
    using K = Key<W>;
    int64_t index;
    const Team team = team_of(args, index);
    const rows &rows = args.rows;
    await_previous_kernel();
    if (index >= rows.count)
        return;
    const Row row(rows, index);
    const Line<W> line(rows, row);
    line.copy_keys(team.rank, team.size, reinterpret_cast<Word<W> *>(team.room()));
    team.sync();
    const Word<W> *keys = reinterpret_cast<Word<W> *>(team.room()) + line.lead;
    const uint32_t length = static_cast<uint32_t>(rows.length);
    const auto each = [&](auto f) {
#pragma unroll 4
        for (uint32_t i = team.rank; i < length; i += team.size)
            f(K{keys[i]});
    };
    const Window<K> window = narrow(
        team, whole_window<K>(team, length, each), static_cast<uint32_t>(rows.kth),
        [](Window<K> narrower) { return narrower.inside == 1; }, each);

    const uint32_t lane = team.rank % WARP, earlier = (1U << lane) - 1;
    const uint32_t stretch = (length + team.size - 1) / team.size * WARP;
    const uint32_t first = lesser(team.rank / WARP * stretch, length);
    const uint32_t end = lesser(first + stretch, length);
    uint2 before = count_before<W>(team, keys, first, end, window);
    for (uint32_t start = first; start < end; start += WARP) {
        const uint32_t position = start + lane;
        const K key = keys[lesser(position, end - 1)];
        const uint32_t below = __ballot_sync(ALL_LANES, key < window.low);
        const uint32_t within = __ballot_sync(ALL_LANES, key <= window.high) & ~below;
        const uint32_t less = before.x + __popc(below & earlier);
        const uint32_t equal = before.y + __popc(within & earlier);
        const uint32_t place = key < window.low ? less
                               : key <= window.high
                                   ? window.below + equal
                                   : window.below + window.inside + position - less - equal;
        if (position < end)
            row.emit<W>(rows, place, position, [&] {
                return bits_of<W>(key, rows.order, row.element(rows, OPDOCK_ROW_X, position));
            });
        before = {before.x + __popc(below), before.y + __popc(within)};
    }
}

} // namespace

const void *partition_kernel(int width) {
    return KERNEL_OF_WIDTH(width, partition);
}
