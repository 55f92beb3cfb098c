/* "warp" and "network": see warp.cu. */
#include "ways.h"

#include <stdio.h>

struct layout {
    int share, lanes_log2;
    int64_t blocks;
};

static struct layout lay_out(const opdock_job *job, const struct rows *rows) {
    int share = lane_share_for(job, rows->count, rows->length);
    if (rows->length > (int64_t)WARP * share)
        share = MOST_LANE_SHARE;
    if (way_of(job) == &way_network)
        share = LANE_SHARE;
    const int lanes_log2 = opdock_ceil_log2(divide_up(rows->length, share));
    const int64_t rows_in_block = lanes_log2 > WARP_LOG2 ? 1 : WARP_THREADS >> lanes_log2;
    return (struct layout){share, lanes_log2, divide_up(rows->count, rows_in_block)};
}

static const char *accepts(const opdock_job *job, const struct rows *rows, size_t *scratch_bytes) {
    const struct layout layout = lay_out(job, rows);
    *scratch_bytes = 0;
    if (layout.lanes_log2 > WARP_LOG2)
        return way_of(job) == &way_network ? "a row has more than 256 elements"
                                           : "a row has more than 512 elements";
    return layout.blocks > INT32_MAX ? "there are more rows than a grid holds" : NULL;
}

static opdock_status run(const opdock_job *job, const struct rows *rows) {
    const struct layout layout = lay_out(job, rows);
    const struct warp_work work = {*rows, (uint32_t)layout.lanes_log2};
    const void *kernel = way_of(job) == &way_network ? network_kernel(rows->width)
                                                     : tournament_kernel(rows->width, layout.share);
    return start_kernel(job, kernel, &work, (struct grid){layout.blocks, WARP_THREADS, 0});
}

static void describe(const opdock_job *job, const struct rows *rows, char *text, size_t capacity) {
    const struct layout layout = lay_out(job, rows);
    snprintf(text, capacity, "lanes to a row: %d; elements to a lane: %d", 1 << layout.lanes_log2,
             layout.share);
}

const struct way way_warp = {'w', accepts, run, describe};
const struct way way_network = {'n', accepts, run, describe};
