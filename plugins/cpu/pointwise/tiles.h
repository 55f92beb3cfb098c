/* A copy that reorders, as tiles.
 *
 * A unit is what lies adjacent in both tensors: an element, or a short row. A tile is a matrix of
 * units. Its columns are the axes that come first in the output, and its rows those that come first
 * in the source, so it lies in long runs in both. It is turned into a stage, whose runs then go out
 * whole. A side is whole axes and a part of one more, so one table places it in every tile.
 *
 * A large copy streams: it stores past the caches, and meanwhile fetches the next tile. */
#ifndef OPDOCK_CPU_TILES_H
#define OPDOCK_CPU_TILES_H

#include "isa.h"

enum { TILE_STAGE_BYTES = 32 << 10, LONGEST_SIDE = 1024 };
enum { COLUMNS, ROWS, NEITHER };
enum { OUT, SOURCE };

/* Tile i has the places from i * step - early on that exist, and `overlap` of the next tile's. */
struct tile_axis {
    int64_t length, stride[2];
    int64_t step, early, overlap, tiles;
    int side;
};

struct tile_side {
    int64_t count; /* of units, in a full tile */
    int64_t whole; /* the same of the axes before its last */
    int32_t axes;
    uint8_t axis[OPDOCK_MAX_RANK];
};

struct tiles {
    const opdock_pointwise *plan;
    const struct isa *isa;
    char *at[2];
    int64_t elements, unit; /* of a unit, and its bytes in the source */
    int64_t row_stride;     /* in the source */
    int64_t joined_rows;    /* so many make one run of the output */
    int64_t pitch;          /* of the stage's rows */
    const char *read_below; /* a lane may be loaded from any address of the source below this */
    int64_t count, tasks;
    bool stream;
    int32_t ndim;
    struct tile_axis axes[OPDOCK_MAX_RANK];
    uint8_t order[OPDOCK_MAX_RANK]; /* in which to take the tiles, fastest first */
    struct tile_side sides[2];
    struct tile_memory *memory; /* while it runs */
};

/* ---- tiles.c ---- */

/* False if the copy does not reorder, or its output has no runs. */
bool tiles_plan(struct tiles *tiles, const opdock_job *job, const opdock_pointwise *plan);
void tiles_describe(const struct tiles *tiles, char *text, size_t capacity);

/* ---- tiled.c ---- */

opdock_status tiles_run(struct tiles *tiles, const opdock_job *job);

#endif
