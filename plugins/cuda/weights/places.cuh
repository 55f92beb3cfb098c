/* Finds what a thread of pack or of unpack works on. */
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
