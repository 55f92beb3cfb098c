/* unpack. With many tokens it runs before each product, so for quantised values it is a plain
 * stream: a lane loads its part of a chunk, and stores 16 adjacent weights in each of two rows. */
#include "factors.cuh"
#include "places.cuh"

namespace {

/* In f64, so that values with no factors are rounded once. */
__global__ void __launch_bounds__(WEIGHTS_BLOCK)
    unpack_floats(const __grid_constant__ transfer_args args) {
    const planes &weight = args.weight;
    const int64_t item = own_item();
    await_previous_kernel();
    if (item >= args.items)
        return;
    const Position at = position_of(item, weight.rows, weight.depth);
    const RowFactors<double> factors(weight, at.matrix * weight.tiles + at.row / TILE_ROWS,
                                     at.row % 8, at.column);
    const auto value = load_float<double>(weight.values + item * weight.bits / 8, weight.value);
    store_float(at.in(args.tensor), args.tensor.type,
                at.row / 8 % 2 ? factors.weight(value, 1) : factors.weight(value, 0));
}

template <class T>
__global__ void __launch_bounds__(WEIGHTS_BLOCK)
    unpack_chunks(const __grid_constant__ transfer_args args) {
    const planes &weight = args.weight;
    const int64_t item = own_item();
    await_previous_kernel();
    if (item >= args.items)
        return;
    Position at = lane_position(weight, item);
    const int64_t count = weight.depth - at.column;
    if (count <= 0)
        return;
    const auto pairs = lane_values(weight, item);
    const RowFactors<RealFor<T>> factors(weight, at.matrix * weight.tiles + at.row / TILE_ROWS,
                                         lane() / 4, at.column);
    EACH (half, 2) {
        Pack<T, LANE_DEPTH> row;
        EACH (i, LANE_DEPTH) {
            const __half2 pair = pairs.at[i / 2 * 2 + half];
            row.at[i] = static_cast<T>(
                factors.weight(i % 2 ? __high2float(pair) : __low2float(pair), half));
        }
        if (at.row < weight.rows && args.aligned && count >= LANE_DEPTH) {
            store_at(at.in(args.tensor), row);
        } else if (at.row < weight.rows) {
            EACH (i, LANE_DEPTH)
                if (i < count)
                    store_at(at.in(args.tensor) + i * args.tensor.column, row.at[i]);
        }
        at.row += 8;
    }
}

} // namespace

const void *unpack_kernel(coding which, opdock_type type) {
    if (which == ROW_MAJOR)
        return reinterpret_cast<const void *>(&unpack_floats);
    return with_float_type(type, [](auto element) {
        return reinterpret_cast<const void *>(&unpack_chunks<decltype(element)>);
    });
}
