/* "warp" and "network": see warp.cu. */
#include "ways.h"

#include <stdio.h>

static int lanes_log2(const struct rows *rows) {
    return ceil_log2(divide_up(rows->length, LANE_SHARE));
}

static int64_t blocks(const struct rows *rows) {
    return divide_up(rows->count, WARP_THREADS >> lanes_log2(rows));
}

static const char *accepts(const opdock_job *job, const struct rows *rows, size_t *scratch_bytes) {
    (void)job;
    *scratch_bytes = 0;
    if (rows->length > (int64_t)WARP * LANE_SHARE)
        return "a row has more than 256 elements";
    return blocks(rows) > INT32_MAX ? "there are more rows than a grid holds" : NULL;
}

static opdock_status start(const opdock_job *job, const struct rows *rows, const void *kernel) {
    const struct warp_work work = {*rows, (uint32_t)lanes_log2(rows)};
    return start_kernel(job, kernel, &work, (struct grid){blocks(rows), WARP_THREADS, 0});
}

static opdock_status run_tournament(const opdock_job *job, const struct rows *rows) {
    return start(job, rows, tournament_kernel(rows->width));
}

static opdock_status run_network(const opdock_job *job, const struct rows *rows) {
    return start(job, rows, network_kernel(rows->width));
}

static void describe(const opdock_job *job, const struct rows *rows, char *text, size_t capacity) {
    (void)job;
    snprintf(text, capacity, "lanes to a row: %d", 1 << lanes_log2(rows));
}

const struct way way_warp = {'w', accepts, run_tournament, describe};
const struct way way_network = {'n', accepts, run_network, describe};
