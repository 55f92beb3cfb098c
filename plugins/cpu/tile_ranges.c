#include "tile_ranges.h"

void share_tiles(struct tile_range *ranges, int64_t tasks, int64_t tiles) {
    const int64_t share = divide_up(tiles, tasks);
    for (int64_t task = 0; task < tasks; task++) {
        atomic_init(&ranges[task].next, task * share);
        ranges[task].end = least_of(tiles, (task + 1) * share);
    }
}

/* Cores differ in speed. So tiles are joined while many are left, and run singly near the end. */
void claim_tiles(struct tile_range *ranges, int64_t tasks, int64_t task, int64_t most_joined,
                 void (*run)(void *argument, int64_t first, int64_t end), void *argument) {
    for (int64_t i = 0; i < tasks; i++) {
        struct tile_range *range = &ranges[(task + i) % tasks];
        for (int64_t left = 0; (left = range->end - range->next) > 0;) {
            const int64_t joined = least_of(most_joined, divide_up(left, 3));
            const int64_t first = atomic_fetch_add(&range->next, joined);
            run(argument, first, least_of(first + joined, range->end));
        }
    }
}
