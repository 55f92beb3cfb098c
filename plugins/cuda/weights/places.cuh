/* Finds what a thread of pack, unpack or take works on. */
#pragma once

#include "chunk.cuh"
#include "kernel_args.h"

DEVICE int64_t own_item() {
    return int64_t{blockIdx.x} * WEIGHTS_BLOCK + threadIdx.x;
}

struct Position {
    int64_t matrix, row, column;

    DEVICE char *in(const stack &tensor) const {
        return tensor.first + matrix * tensor.matrix + row * tensor.row + column * tensor.column;
    }
};

/* Splits a row-major index. */
DEVICE Position position_of(int64_t index, int64_t rows, int64_t columns) {
    const int64_t row = index / columns;
    return {row / rows, row % rows, index - row * columns};
}

/* Of the first value that a lane has of a chunk. `item` counts the lanes of all chunks. */
DEVICE Position lane_position(const planes &weight, int64_t item) {
    const Position chunk = position_of(item / 32, weight.tiles, weight.chunks);
    return {chunk.matrix, chunk.row * TILE_ROWS + lane() / 4,
            chunk.column * CHUNK_DEPTH + lane() % 4 * LANE_DEPTH};
}

/* The values that the lane has, as pairs that lie in its two rows in turn. */
template <coding CODING>
DEVICE Pack<__half2, PAIRS> lane_values(const planes &weight, int64_t item) {
    using Values = Chunk<CODING>;
    Values chunk;
    chunk.load(weight.values + item / 32 * Values::BYTES, static_cast<int>(item % 32));
    Pack<__half2, PAIRS> pairs;
    EACH (pair, PAIRS)
        pairs.at[pair] = chunk.values(pair, Values::bias_for(weight.value));
    return pairs;
}

DEVICE Pack<__half2, PAIRS> lane_values(const planes &weight, int64_t item) {
    switch (weight.coding) {
    case BITS_4: return lane_values<BITS_4>(weight, item);
    case BITS_5: return lane_values<BITS_5>(weight, item);
    case BITS_6: return lane_values<BITS_6>(weight, item);
    case BITS_8: return lane_values<BITS_8>(weight, item);
    case E4M3: return lane_values<E4M3>(weight, item);
    default: return lane_values<E5M2>(weight, item);
    }
}
