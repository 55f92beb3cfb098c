/* pack. A thread gathers what it writes, padding included, so the sources may have any strides. */
#include "factors.cuh"
#include "places.cuh"

namespace {

/* A `from` of NULL gives zeros. */
DEVICE void move_element(char *to, const char *from, int size) {
    const auto move = [&](auto word) { store_at(to, from ? load_at<decltype(word)>(from) : word); };
    switch (size) {
    case 1: return move(uint8_t{});
    case 2: return move(uint16_t{});
    case 4: return move(uint32_t{});
    default: return move(uint64_t{});
    }
}

__global__ void __launch_bounds__(WEIGHTS_BLOCK)
    pack_floats(const __grid_constant__ transfer_args args) {
    const planes &weight = args.weight;
    const int64_t item = own_item();
    await_previous_kernel();
    if (item < args.items)
        move_element(weight.values + item * args.tensor.size,
                     position_of(item, weight.rows, weight.depth).in(args.tensor),
                     args.tensor.size);
}

template <int BITS> DEVICE uint32_t checked_byte(const transfer_args &args, Position at) {
    const planes &weight = args.weight;
    if (at.row >= weight.rows || at.column >= weight.depth)
        return 0;
    const uint8_t byte = *at.in(args.tensor);
    const uint8_t biased = byte + (weight.value == OPDOCK_I8 ? 1 << (BITS - 1) : 0);
    if (biased >> BITS) {
        const uint64_t index = (at.matrix * weight.rows + at.row) * weight.depth + at.column;
        atomicMin(args.misfit, index << 8 | byte);
    }
    return byte;
}

template <coding CODING>
__global__ void __launch_bounds__(WEIGHTS_BLOCK)
    pack_chunks(const __grid_constant__ transfer_args args) {
    using Values = Chunk<CODING>;
    const int64_t item = own_item();
    await_previous_kernel();
    if (item >= args.items)
        return;
    const Position first = lane_position(args.weight, item);
    Values chunk = {};
    EACH (pair, PAIRS) {
        Position at = {first.matrix, first.row + pair_row(pair), first.column + pair_column(pair)};
        const uint32_t low = checked_byte<Values::BITS>(args, at);
        at.column++;
        chunk.put(pair, low | checked_byte<Values::BITS>(args, at) << 16);
    }
    chunk.store(args.weight.values + item / 32 * Values::BYTES, lane());
}

__global__ void __launch_bounds__(WEIGHTS_BLOCK)
    pack_factors(const __grid_constant__ pack_factors_args args) {
    const int64_t item = own_item();
    await_previous_kernel();
    if (item >= args.items)
        return;
    const int64_t record = item / TILE_ROWS;
    const int row = item % TILE_ROWS;
    Position at = position_of(record, args.tiles, args.records);
    at.row = at.row * TILE_ROWS + row;
    move_element(args.first + record * args.record_bytes + factor_index(row) * args.tensor.size,
                 at.row < args.rows ? at.in(args.tensor) : nullptr, args.tensor.size);
}

/* The result starts as 0. Positive floats are in the order of their bits. */
__global__ void __launch_bounds__(WEIGHTS_BLOCK)
    find_largest_scale(const __grid_constant__ transfer_args args) {
    const planes &weight = args.weight;
    const int64_t item = min(own_item(), args.items - 1);
    const int64_t record = item / 8, tile = record / weight.groups.records;
    await_previous_kernel();
    const RowFactors<float> factors(weight, tile, item % 8,
                                    (record - tile * weight.groups.records) << weight.groups.shift);
    float largest = 0;
    EACH (half, 2)
        if (fabsf(factors.scale.at[half]) < INFINITY)
            largest = fmaxf(largest, fabsf(factors.scale.at[half]));
    const uint32_t bits = __reduce_max_sync(~0U, __float_as_uint(largest));
    if (lane() == 0)
        atomicMax(reinterpret_cast<uint32_t *>(weight.largest_scale), bits);
}

} // namespace

/* An fp8 value is packed as any byte is. */
const void *pack_values_kernel(coding which) {
    if (which == ROW_MAJOR)
        return reinterpret_cast<const void *>(&pack_floats);
    return with_chunk_coding(which, [](auto known) {
        constexpr coding CODING = decltype(known)::value;
        return reinterpret_cast<const void *>(&pack_chunks<(CODING > BITS_8 ? BITS_8 : CODING)>);
    });
}

const void *pack_factors_kernel() {
    return reinterpret_cast<const void *>(&pack_factors);
}

const void *largest_scale_kernel() {
    return reinterpret_cast<const void *>(&find_largest_scale);
}
