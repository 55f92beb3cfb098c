/* Splits a pointwise call with a transposed input into tiles, and builds the request to
 * opdock/sdk/layout.h for the conversion that transposes one.
 *
 * A tile's sides are its columns, which are contiguous in the output, and its rows, which are
 * contiguous in a transposed input. Each may span several of the loop's axes. Threads move packs:
 * as many elements as make a vector of the widest operand. */
#ifndef OPDOCK_SDK_TILING_H
#define OPDOCK_SDK_TILING_H

#include <opdock/sdk/layout.h>
#include <opdock/sdk/pointwise.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { OPDOCK_COLUMNS, OPDOCK_ROWS };
#define OPDOCK_SIDE_AXES 3
#define OPDOCK_MOST_TILE_PACKS 4 /* per thread, and no more than a pack has elements */

typedef struct opdock_tiling {
    uint32_t crossed; /* bit i: operand i is transposed, and so contiguous along the rows */
    int32_t source;   /* the first transposed operand */
    int32_t side_axes[2];
    uint8_t sides[2][OPDOCK_SIDE_AXES];
    int64_t lengths[2];
    uint64_t taken; /* bit a: axis a belongs to a side */
} opdock_tiling;

/* Returns NULL, or the reason why the call cannot run in tiles of aligned packs. */
const char *opdock_plan_tiling(opdock_tiling *tiling, const opdock_pointwise *plan,
                               const opdock_loop *loop, int32_t pack);

static inline int64_t opdock_tiles_along(int64_t length, int32_t side_log2) {
    return ((length - 1) >> side_log2) + 1;
}

typedef struct opdock_tile {
    int32_t element_bytes, pack;
    int32_t subgroups_log2, columns_log2;
    /* Normally a thread's packs are neighbours, so that the two layouts have a vector's worth of
     * digits in common. In a plain transpose they are a subgroup's width apart. */
    bool plain;
} opdock_tile;

/* Returns log2 of the number of elements in the tile. */
int32_t opdock_tile_log2(const opdock_simt *device, opdock_tile tile);
/* Returns the `columns_log2` that needs the fewest tiles, with a preference for square ones. */
int32_t opdock_choose_columns(const opdock_tiling *tiling, const opdock_simt *device,
                              opdock_tile tile);
/* Returns the conversion from the layout in which a transposed input is loaded to the layout in
 * which the output is stored. */
opdock_conversion_request opdock_tile_request(const opdock_simt *device, opdock_tile tile);

#ifdef __cplusplus
}
#endif
#endif
