/* The format cuda/fragments, which orders a quantised weight as the tensor cores take it.
 *
 * A matrix is cut into tiles of 16 rows, and a tile into chunks of 64 along K; chunk.cuh has the
 * order within a chunk. Padding is zeros. Three planes follow each other, and each has all tiles in
 * turn:
 *
 *   values   the tile's chunks. Floats have no tiles, and stay a row-major tensor for any kernel.
 *   groups   a record for each group of the tile: its 16 scales, then its 16 offsets.
 *   supers   the same, for each super-group.
 *
 * A record keeps the dtypes that it was given, and has row g beside row g + 8, as one lane needs
 * both. After the planes of integers with scales comes a float: the largest finite scale. */
#ifndef OPDOCK_CUDA_WEIGHTS_FORMAT_H
#define OPDOCK_CUDA_WEIGHTS_FORMAT_H

#include "plugin.h"

#include <opdock/sdk/linear.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { TILE_ROWS = 16, CHUNK_DEPTH = 64, CHUNK_BYTES_PER_BIT = TILE_ROWS * CHUNK_DEPTH / 8 };

enum coding { ROW_MAJOR, BITS_4, BITS_5, BITS_6, BITS_8, E4M3, E5M2 };

/* Scales and offsets. A type is OPDOCK_TYPE_COUNT for what the records lack. */
struct factor_plane {
    char *first;
    int64_t records; /* of a tile; 0 if the weight has no such plane */
    int32_t shift;   /* value k belongs to record k >> shift */
    int32_t record_bytes, offsets_start;
    opdock_type scale, offset;
};

struct planes {
    char *values;
    int64_t matrices, rows, depth;
    int64_t tiles, chunks; /* of a matrix, and of a tile */
    int64_t row_stride;    /* in bytes, if the values are row-major */
    enum coding coding;
    opdock_type value;
    int32_t bits;
    struct factor_plane groups, supers;
    float *largest_scale; /* by size, and times its super-scale; NULL if the weight keeps none */
};

extern const opdock_format fragments_format;

/* For a weight in this format, or for a matrix or stack of floats with contiguous rows. */
struct planes planes_of(const opdock_arg *weight);
/* The same matrix from `row` on. Unless it is plain floats, `row` must start a tile. */
struct planes planes_from_row(struct planes planes, int64_t row);

static inline bool is_plain_floats(const struct planes *planes) {
    return planes->coding == ROW_MAJOR && planes->groups.record_bytes == 0;
}

static inline bool keeps_largest_scale(const struct planes *planes) {
    return planes->coding != ROW_MAJOR && planes->coding <= BITS_8 && planes->groups.records &&
           planes->groups.scale != OPDOCK_TYPE_COUNT;
}

#ifdef __cplusplus
}
#endif
#endif
