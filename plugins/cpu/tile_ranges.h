/* Shares tiles, or any other units of work, among tasks. */
#ifndef OPDOCK_CPU_TILE_RANGES_H
#define OPDOCK_CPU_TILE_RANGES_H

#include "plugin.h"

#include <stdatomic.h>

/* Each task owns a range of tiles, which others help with when they have finished theirs. */
struct tile_range {
    _Alignas(2 * LINE_BYTES) _Atomic int64_t next;
    int64_t end;
};

/* Gives each task an even range of the tiles. */
void share_tiles(struct tile_range *ranges, int64_t tasks, int64_t tiles);
/* Runs the task's own range, and then helps with the others. */
void claim_tiles(struct tile_range *ranges, int64_t tasks, int64_t task, int64_t most_joined,
                 void (*run)(void *argument, int64_t first, int64_t end), void *argument);

#endif
