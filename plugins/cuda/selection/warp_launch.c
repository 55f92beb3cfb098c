/* Launches "warp" and "network", whose kernels are in warp.cu. */
#include "launch.h"

#include <stdio.h>

struct layout {
    int per_lane, lanes_log2;
    int64_t blocks;
};

static struct layout plan_launch(const opdock_job *job, const struct rows *rows) {
    int per_lane = lane_elements_for(job, rows->count, rows->length);
    if (rows->length > (int64_t)WARP * per_lane)
        per_lane = MAX_LANE_ELEMENTS;
    if (launcher_of(job) == &launcher_network)
        per_lane = LANE_ELEMENTS;
    const int lanes_log2 = opdock_ceil_log2(divide_up(rows->length, per_lane));
    const int64_t rows_in_block = lanes_log2 > WARP_LOG2 ? 1 : WARP_THREADS >> lanes_log2;
    return (struct layout){per_lane, lanes_log2, divide_up(rows->count, rows_in_block)};
}

static const char *accepts(const opdock_job *job, const struct rows *rows, size_t *scratch_bytes) {
    const struct layout layout = plan_launch(job, rows);
    *scratch_bytes = 0;
    if (layout.lanes_log2 > WARP_LOG2)
        return launcher_of(job) == &launcher_network ? "a row has more than 256 elements"
                                                     : "a row has more than 512 elements";
    return layout.blocks > INT32_MAX ? "there are more rows than a grid holds" : NULL;
}

static opdock_status run(const opdock_job *job, const struct rows *rows) {
    const struct layout layout = plan_launch(job, rows);
    const struct warp_args args = {*rows, (uint32_t)layout.lanes_log2};
    const void *kernel = launcher_of(job) == &launcher_network
                             ? network_kernel(rows->width)
                             : tournament_kernel(rows->width, layout.per_lane);
    return start_kernel(job, kernel, &args, (struct grid){layout.blocks, WARP_THREADS, 0});
}

static void describe(const opdock_job *job, const struct rows *rows, char *text, size_t capacity) {
    const struct layout layout = plan_launch(job, rows);
    snprintf(text, capacity, "lanes to a row: %d; elements to a lane: %d", 1 << layout.lanes_log2,
             layout.per_lane);
}

const struct launcher launcher_warp = {LAUNCHER_WARP, accepts, run, describe};
const struct launcher launcher_network = {LAUNCHER_NETWORK, accepts, run, describe};
