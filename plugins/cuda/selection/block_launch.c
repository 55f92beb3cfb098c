/* Launches "block" and "split", whose kernels are in block.cu and partition.cu. Split first reduces
 * the rows to levels of keys in scratch; block uses no scratch. */
#include "launch.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    THREADS_PER_SM = 1024,         /* at the kernels' 64 registers per thread */
    WARP_TEAMS = 4,                /* one-warp teams in a block */
    MIN_SPLIT_TEAM = 256,          /* even for a small k, as ties can make it read many groups */
    GROUPS_PER_K = 3,              /* with fewer groups, far more than k elements pass the bound */
    MIN_GROUP = 8,                 /* keeps a level in scratch under a quarter of x */
    MAX_TOP_LEVEL_BYTES = 96 << 10 /* one block reads this faster than a launch reduces it */
};

struct layout {
    struct block_args args;
    int64_t lengths[MAX_LEVELS]; /* each level's maximum, with its alignment padding */
    int64_t offsets[MAX_LEVELS]; /* in scratch */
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

static int64_t clamp(int64_t value, int64_t min, int64_t max) {
    return most_of(min, least_of(value, max));
}

/* Adds a level in scratch, with groups as large as possible while rereading k of them stays
 * cheap. */
static void add_level(struct layout *layout, const opdock_job *job) {
    const struct rows *rows = &layout->args.rows;
    const uint32_t top = layout->args.top++;
    struct level *level = &layout->args.levels[top];
    const int64_t wanted = least_of(job->flags[FLAG_DESCENT_BYTES] / (rows->kept * rows->width),
                                    layout->lengths[top] / (GROUPS_PER_K * rows->kept));
    level->group_log2 = (uint32_t)clamp(floor_log2(most_of(wanted, MIN_GROUP)), vector_log2(rows),
                                        vector_log2(rows) + WARP_LOG2 - 1);
    layout->lengths[top + 1] = divide_up(layout->lengths[top], INT64_C(1) << level->group_log2);
    level[1].scale_log2 = level->scale_log2 + level->group_log2;
    level[1].pitch = round_up(layout->lengths[top + 1] * rows->width, VECTOR_BYTES);
    layout->offsets[top + 1] = layout->scratch_bytes;
    layout->scratch_bytes += level[1].pitch * rows->count;
}

static int64_t team_that_fills_gpu(const struct rows *rows, const opdock_job *job) {
    const int64_t threads = (int64_t)opdock_cuda_of(job)->multiprocessors * THREADS_PER_SM;
    return INT64_C(1) << floor_log2(threads / rows->count);
}

/* Returns enough threads per row to fill the GPU, but no more than a row has work for. */
static int64_t useful_team_size(const struct layout *layout, const opdock_job *job) {
    const struct rows *rows = &layout->args.rows;
    int64_t useful = rows->kth < 0 ? rows->kept : rows->length / 4;
    useful = most_of(useful, layout->lengths[layout->args.top] >> vector_log2(rows) >> 1);
    for (uint32_t i = 0; i < layout->args.top; i++)
        useful = most_of(useful,
                         rows->kept << layout->args.levels[i].group_log2 >> vector_log2(rows) >> 1);
    return least_of(INT64_C(1) << opdock_ceil_log2(useful), team_that_fills_gpu(rows, job));
}

/* Sizes the groups in shared memory. Selecting among them costs in proportion to their number, and
 * rereading the chosen ones in proportion to k times their size. */
static uint32_t top_group_log2(const struct layout *layout, const opdock_job *job, int64_t team) {
    const struct rows *rows = &layout->args.rows;
    const int64_t length = layout->lengths[layout->args.top];
    const uint32_t min = vector_log2(rows);
    const uint32_t max = floor_log2(length / (GROUPS_PER_K * rows->kept));
    if (rows->kth >= 0 || max < min)
        return 0;
    if (job->flags[FLAG_GROUP_VECTORS])
        return min + floor_log2(job->flags[FLAG_GROUP_VECTORS]);
    if (length <= 8 * team)
        return 0;
    const uint32_t balanced = (floor_log2(length / rows->kept) + min - 1) / 2;
    return (uint32_t)clamp(balanced, min, least_of(max, min + WARP_LOG2));
}

static int64_t team_bytes(const struct layout *layout) {
    const struct block_args *args = &layout->args;
    const int64_t list = (int64_t)args->capacity * (args->rows.width == 8 ? 16 : 8);
    const int64_t keys =
        divide_up(layout->lengths[args->top], INT64_C(1) << args->levels[args->top].group_log2);
    return TEAM_HEADER_BYTES + list +
           most_of(list, round_up(keys * args->rows.width, VECTOR_BYTES));
}

/* Gives a topk in any order a bitmap of the row after a team's other `bytes`, where that costs less
 * than the sort. Returns the bytes of both. */
static int64_t add_marks(struct layout *layout, const opdock_job *job, int64_t bytes) {
    enum { FEW_KEPT = 192, MOST_WORDS_PER_KEPT = 4 };
    struct block_args *args = &layout->args;
    /* An odd number, so that threads that count neighbouring bins read different banks. */
    const int64_t words = divide_up(layout->lengths[0], (int64_t)32 * BINS) | 1;
    const int64_t all = bytes + words * BINS * (int64_t)sizeof(uint32_t);
    if (!args->rows.any_order || args->rows.kept <= FEW_KEPT ||
        words * BINS > MOST_WORDS_PER_KEPT * args->rows.kept || all > block_shared_limit(job))
        return bytes;
    args->mark_words = (uint32_t)words;
    args->marks_start = (uint32_t)bytes;
    return all;
}

static const char *plan_launch(struct layout *layout, const opdock_job *job,
                               const struct rows *rows) {
    const bool split = launcher_of(job) == &launcher_split;
    struct block_args *args = &layout->args;
    *layout = (struct layout){.args = {.rows = *rows},
                              .lengths = {rows->length + VECTOR_BYTES / rows->width - 1}};
    if (rows->length > INT32_MAX)
        return "a row has 2^31 elements or more";
    while (split && args->top + 1 < MAX_LEVELS &&
           (!args->top || layout->lengths[args->top] * rows->width > MAX_TOP_LEVEL_BYTES))
        add_level(layout, job);
    if (rows->kth < 0) {
        const int64_t k = rows->kept;
        args->max_entries = (uint32_t)least_of(k + most_of(8, k / 8), rows->length);
        args->capacity = (uint32_t)round_up(least_of(k + most_of(64, k / 2), rows->length), 2);
    }
    int64_t team = clamp(useful_team_size(layout, job), WARP, MAX_TEAM_THREADS);
    args->levels[args->top].group_log2 = top_group_log2(layout, job, team);
    const int64_t bytes = add_marks(layout, job, team_bytes(layout));
    if (bytes > block_shared_limit(job))
        return "the keys and the chosen entries of a row do not fit in shared memory";
    /* If shared memory holds only a few teams, they must be large to fill the SM. */
    team = most_of(team, THREADS_PER_SM >> floor_log2(block_shared_limit(job) / bytes));
    if (split)
        team = most_of(team, least_of(MIN_SPLIT_TEAM, team_that_fills_gpu(rows, job)));
    if (job->flags[FLAG_TEAM_WARPS])
        team = job->flags[FLAG_TEAM_WARPS] * WARP;
    const int64_t teams = team > WARP ? 1 : least_of(WARP_TEAMS, block_shared_limit(job) / bytes);
    args->team_size = (uint32_t)team;
    args->team_bytes = (uint32_t)bytes;
    layout->grid = (struct grid){divide_up(rows->count, teams), team * teams, bytes * teams};
    const int64_t max_blocks =
        split ? rows->count * divide_up(rows->length, 1024) : layout->grid.blocks;
    return max_blocks > INT32_MAX ? "there are more rows than a grid holds" : NULL;
}

static const char *accepts(const opdock_job *job, const struct rows *rows, size_t *scratch_bytes) {
    struct layout layout;
    const char *reason = plan_launch(&layout, job, rows);
    *scratch_bytes = (size_t)layout.scratch_bytes;
    return reason;
}

static opdock_status run(const opdock_job *job, const struct rows *rows) {
    struct layout layout;
    struct block_args *args = &layout.args;
    plan_launch(&layout, job, rows);
    const uint32_t top = args->top;
    const int64_t slice = (int64_t)SUMMARY_THREADS * SUMMARY_LOADS << vector_log2(rows);
    for (args->top = 0; args->top < top; args->top++) {
        args->levels[args->top + 1].keys = (char *)job->scratch + layout.offsets[args->top + 1];
        args->slices = (uint32_t)divide_up(layout.lengths[args->top], slice);
        const struct grid grid = {rows->count * args->slices, SUMMARY_THREADS, 0};
        const opdock_status status = start_kernel(job, summary_kernel(rows->width), args, grid);
        if (status != OPDOCK_OK)
            return status;
    }
    const void *kernel =
        rows->kth < 0 ? block_topk_kernel(rows->width) : partition_kernel(rows->width);
    return start_kernel(job, kernel, args, layout.grid);
}

static void describe(const opdock_job *job, const struct rows *rows, char *text, size_t capacity) {
    struct layout layout;
    plan_launch(&layout, job, rows);
    const struct block_args *args = &layout.args;
    const struct level *top = &args->levels[args->top];
    snprintf(text, capacity,
             "levels in scratch: %u; elements to a key in shared memory: %" PRId64
             "; %u threads and %u bytes to a row%s",
             args->top, INT64_C(1) << (top->scale_log2 + top->group_log2), args->team_size,
             args->team_bytes, args->mark_words ? "; no sort" : "");
}

const struct launcher launcher_block = {LAUNCHER_BLOCK, accepts, run, describe};
const struct launcher launcher_split = {LAUNCHER_SPLIT, accepts, run, describe};
