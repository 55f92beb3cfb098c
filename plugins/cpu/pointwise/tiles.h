/* A copy that permutes axes, done in tiles.
 *
 * A unit is what is contiguous in both tensors: an element, or a short row. A tile is a matrix of
 * units. Its columns are the output's innermost axes, and its rows are the source's, so it has long
 * contiguous runs in both. It is transposed into a staging buffer, whose runs are then stored
 * whole. A side is whole axes and a part of one more, so one table of offsets serves every tile.
 *
 * A large copy uses non-temporal stores, and prefetches the next tile meanwhile. */
#ifndef OPDOCK_CPU_TILES_H
#define OPDOCK_CPU_TILES_H

#include "isa.h"

enum { TILE_STAGE_BYTES = 32 << 10, MAX_SIDE = 1024 };
enum { COLUMNS, ROWS, NEITHER };
enum { OUT, SOURCE };

/* Tile i covers `step` indices from i * step - early, clipped to the axis, and `overlap` more that
 * it shares with the next tile. */
struct tile_axis {
    int64_t length, stride[2];
    int64_t step, early, overlap, tiles;
    int side;
};

struct tile_side {
    int64_t count; /* units in a full tile */
    int64_t whole; /* the same count without the side's last axis */
    int32_t axes;
    uint8_t axis[OPDOCK_MAX_RANK];
};

struct tiles {
    const opdock_pointwise *plan;
    const struct isa *isa;
    char *at[2];
    int64_t elements, unit; /* a unit's elements, and its bytes in the source */
    int64_t row_stride;     /* in the source */
    int64_t joined_rows;    /* this many rows make one contiguous run of the output */
    int64_t pitch;          /* the row stride of the staging buffer */
    const char *read_below; /* LANE_BYTES may be loaded from any source address below this */
    int64_t count, tasks;
    bool stream;
    int32_t ndim;
    struct tile_axis axes[OPDOCK_MAX_RANK];
    uint8_t order[OPDOCK_MAX_RANK]; /* the axes in the order of iteration, fastest first */
    struct tile_side sides[2];
    struct tile_memory *memory; /* set only during the run */
};

/* ---- tiles_plan.c ---- */

/* Returns false if the copy does not permute axes, or its output has no contiguous runs. */
bool tiles_plan(struct tiles *tiles, const opdock_job *job, const opdock_pointwise *plan);
void tiles_describe(const struct tiles *tiles, char *text, size_t capacity);

/* ---- tiles_run.c ---- */

opdock_status tiles_run(struct tiles *tiles, const opdock_job *job);

#endif
