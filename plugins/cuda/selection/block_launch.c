/* "block" and "split": see block.cu and partition.cu. Split has levels in scratch, and block has
 * none. */
#include "ways.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    RESIDENT_THREADS = 1024, /* on a multiprocessor, at the kernels' 64 registers */
    WARP_TEAMS = 4,          /* in a block */
    LEAST_SPLIT_TEAM = 256,  /* even for a small k, where ties can make it read many groups */
    GROUPS_PER_K = 3,        /* with fewer, many more than k elements are within the bound */
    LEAST_GROUP = 8,         /* of a level in scratch, which then stays under a quarter of x */
    TOP_BYTES = 96 << 10     /* a level that one block reads faster than a launch summarises it */
};

struct layout {
    struct block_work work;
    int64_t lengths[MOST_LEVELS]; /* the most that each level can have, its lead included */
    int64_t offsets[MOST_LEVELS]; /* in scratch */
    int64_t scratch_bytes;
    struct grid grid;
};

static uint32_t floor_log2(int64_t value) {
    uint32_t bits = 0;
    while (bits < 62 && value >> bits > 1)
        bits++;
    return bits;
}

static uint32_t vector_log2(const struct rows *rows) {
    return floor_log2(VECTOR_BYTES / rows->width);
}

static int64_t within(int64_t value, int64_t least, int64_t most) {
    return most_of(least, least_of(value, most));
}

/* A group is as large as it can be for the descent through k of them to stay short. */
static void add_level(struct layout *layout, const opdock_job *job) {
    const struct rows *rows = &layout->work.rows;
    const uint32_t top = layout->work.top++;
    struct level *level = &layout->work.levels[top];
    const int64_t wanted = least_of(job->flags[FLAG_DESCENT_BYTES] / (rows->kept * rows->width),
                                    layout->lengths[top] / (GROUPS_PER_K * rows->kept));
    level->group_log2 = (uint32_t)within(floor_log2(most_of(wanted, LEAST_GROUP)),
                                         vector_log2(rows), vector_log2(rows) + WARP_LOG2 - 1);
    layout->lengths[top + 1] = divide_up(layout->lengths[top], INT64_C(1) << level->group_log2);
    level[1].scale_log2 = level->scale_log2 + level->group_log2;
    level[1].pitch = round_up(layout->lengths[top + 1] * rows->width, VECTOR_BYTES);
    layout->offsets[top + 1] = layout->scratch_bytes;
    layout->scratch_bytes += level[1].pitch * rows->count;
}

static int64_t team_to_fill(const struct rows *rows, const opdock_job *job) {
    const int64_t threads = (int64_t)opdock_cuda_of(job)->multiprocessors * RESIDENT_THREADS;
    return INT64_C(1) << floor_log2(threads / rows->count);
}

/* Enough threads to fill the device, if a row has work for them. */
static int64_t team_for_work(const struct layout *layout, const opdock_job *job) {
    const struct rows *rows = &layout->work.rows;
    int64_t work = rows->kth < 0 ? rows->kept : rows->length / 4;
    work = most_of(work, layout->lengths[layout->work.top] >> vector_log2(rows) >> 1);
    for (uint32_t i = 0; i < layout->work.top; i++)
        work = most_of(work,
                       rows->kept << layout->work.levels[i].group_log2 >> vector_log2(rows) >> 1);
    return least_of(INT64_C(1) << opdock_ceil_log2(work), team_to_fill(rows, job));
}

/* Cutting the groups costs as their number, and the descent as k times their size. */
static uint32_t top_group_log2(const struct layout *layout, const opdock_job *job, int64_t team) {
    const struct rows *rows = &layout->work.rows;
    const int64_t length = layout->lengths[layout->work.top];
    const uint32_t least = vector_log2(rows);
    const uint32_t most = floor_log2(length / (GROUPS_PER_K * rows->kept));
    if (rows->kth >= 0 || most < least)
        return 0;
    if (job->flags[FLAG_GROUP_VECTORS])
        return least + floor_log2(job->flags[FLAG_GROUP_VECTORS]);
    if (length <= 8 * team)
        return 0;
    const uint32_t balanced = (floor_log2(length / rows->kept) + least - 1) / 2;
    return (uint32_t)within(balanced, least, least_of(most, least + WARP_LOG2));
}

static int64_t team_bytes(const struct layout *layout) {
    const struct block_work *work = &layout->work;
    const int64_t list = (int64_t)work->capacity * (work->rows.width == 8 ? 16 : 8);
    const int64_t keys =
        divide_up(layout->lengths[work->top], INT64_C(1) << work->levels[work->top].group_log2);
    return TEAM_HEADER_BYTES + list +
           most_of(list, round_up(keys * work->rows.width, VECTOR_BYTES));
}

static const char *lay_out(struct layout *layout, const opdock_job *job, const struct rows *rows) {
    const bool split = way_of(job) == &way_split;
    struct block_work *work = &layout->work;
    *layout = (struct layout){.work = {.rows = *rows},
                              .lengths = {rows->length + VECTOR_BYTES / rows->width - 1}};
    if (rows->length > INT32_MAX)
        return "a row has 2^31 elements or more";
    while (split && work->top + 1 < MOST_LEVELS &&
           (!work->top || layout->lengths[work->top] * rows->width > TOP_BYTES))
        add_level(layout, job);
    if (rows->kth < 0) {
        const int64_t k = rows->kept;
        work->enough = (uint32_t)least_of(k + most_of(8, k / 8), rows->length);
        work->capacity = (uint32_t)round_up(least_of(k + most_of(64, k / 2), rows->length), 2);
    }
    int64_t team = within(team_for_work(layout, job), WARP, MOST_TEAM);
    work->levels[work->top].group_log2 = top_group_log2(layout, job, team);
    const int64_t bytes = team_bytes(layout);
    if (bytes > block_shared_limit(job))
        return "the keys and the chosen entries of a row do not fit in shared memory";
    /* Where shared memory leaves room for few teams, they must be large. */
    team = most_of(team, RESIDENT_THREADS >> floor_log2(block_shared_limit(job) / bytes));
    if (split)
        team = most_of(team, least_of(LEAST_SPLIT_TEAM, team_to_fill(rows, job)));
    if (job->flags[FLAG_TEAM_WARPS])
        team = job->flags[FLAG_TEAM_WARPS] * WARP;
    const int64_t teams = team > WARP ? 1 : least_of(WARP_TEAMS, block_shared_limit(job) / bytes);
    work->team_size = (uint32_t)team;
    work->team_bytes = (uint32_t)bytes;
    layout->grid = (struct grid){divide_up(rows->count, teams), team * teams, bytes * teams};
    const int64_t most_blocks =
        split ? rows->count * divide_up(rows->length, 1024) : layout->grid.blocks;
    return most_blocks > INT32_MAX ? "there are more rows than a grid holds" : NULL;
}

static const char *accepts(const opdock_job *job, const struct rows *rows, size_t *scratch_bytes) {
    struct layout layout;
    const char *reason = lay_out(&layout, job, rows);
    *scratch_bytes = (size_t)layout.scratch_bytes;
    return reason;
}

static opdock_status run(const opdock_job *job, const struct rows *rows) {
    struct layout layout;
    struct block_work *work = &layout.work;
    lay_out(&layout, job, rows);
    const uint32_t top = work->top;
    const int64_t slice = (int64_t)SUMMARY_THREADS * SUMMARY_LOADS << vector_log2(rows);
    for (work->top = 0; work->top < top; work->top++) {
        work->levels[work->top + 1].keys = (char *)job->scratch + layout.offsets[work->top + 1];
        work->slices = (uint32_t)divide_up(layout.lengths[work->top], slice);
        const struct grid grid = {rows->count * work->slices, SUMMARY_THREADS, 0};
        const opdock_status status = start_kernel(job, summary_kernel(rows->width), work, grid);
        if (status != OPDOCK_OK)
            return status;
    }
    const void *kernel = rows->kth < 0 ? choose_kernel(rows->width) : partition_kernel(rows->width);
    return start_kernel(job, kernel, work, layout.grid);
}

static void describe(const opdock_job *job, const struct rows *rows, char *text, size_t capacity) {
    struct layout layout;
    lay_out(&layout, job, rows);
    const struct block_work *work = &layout.work;
    const struct level *top = &work->levels[work->top];
    snprintf(text, capacity,
             "levels in scratch: %u; elements to a key in shared memory: %" PRId64
             "; %u threads and %u bytes to a row",
             work->top, INT64_C(1) << (top->scale_log2 + top->group_log2), work->team_size,
             work->team_bytes);
}

const struct way way_block = {'b', accepts, run, describe};
const struct way way_split = {'s', accepts, run, describe};
