/* The ways to select, each of which lays a call out over one or more grids. */
#ifndef OPDOCK_CUDA_SELECTION_WAYS_H
#define OPDOCK_CUDA_SELECTION_WAYS_H

#include "work.h"

struct way {
    char letter; /* in measured.inc */
    const char *(*accepts)(const opdock_job *job, const struct rows *rows, size_t *scratch_bytes);
    opdock_status (*run)(const opdock_job *job, const struct rows *rows);
    void (*describe)(const opdock_job *job, const struct rows *rows, char *text, size_t capacity);
};

/* An implementation's data. */
struct variant {
    const struct way *way;
    opdock_selection_op op;
};

static inline const struct way *way_of(const opdock_job *job) {
    return ((const struct variant *)job->data)->way;
}

extern const opdock_impl moe_warp, moe_block;  /* moe_launch.c */
extern const struct way way_warp, way_network; /* warp_launch.c */
extern const struct way way_block, way_split;  /* block_launch.c */
extern const struct way way_radix, way_sort;   /* radix_launch.c */

/* The letters of the ways in the nearest case that was measured, fastest first. */
const char *fastest_ways(opdock_selection_op op, const struct rows *rows);

/* More to a lane is less work in all, and less is sooner done where the device is not full. */
static inline int lane_share_for(const opdock_job *job, int64_t rows, int64_t length) {
    const int64_t least = opdock_cuda_of(job)->multiprocessors * job->flags[FLAG_LANE_ELEMENTS];
    return length > LANE_SHARE && rows * length >= least ? MOST_LANE_SHARE : LANE_SHARE;
}

#endif
