/* Sizes the collective kernels' grids: items per grid, blocks, and threads per row. */
#include "launch.h"

enum {
    MIN_THREADS = 128,
    MIN_ROUND_VECTORS = 1024, /* fences get slower as more blocks issue them */
    MAX_PARTS = 16,
    MIN_SPLIT_ROW_VECTORS = 2048 /* over all ranks; a shorter row gets one block */
};

int64_t max_items(const struct launch *launch, enum kernel kernel) {
    const struct collective_args *args = &launch->args.base;
    switch (kernel) {
    case PUSH:
    case QK_NORM: return args->peers.inbox_vectors;
    case PUSH_NORM: return args->peers.inbox_vectors / most_of(args->rows->vectors, 1);
    case PULL: return least_of(args->peers.stage_vectors, MAX_ITEMS);
    case PULL_NORM:
        return least_of(args->peers.stage_vectors, MAX_ITEMS) / most_of(args->rows->vectors, 1);
    case LOCAL_NORM: return INT64_MAX;
    default: /* a ticket must count all barriers, even of one block with the smallest rounds */
        return ((int64_t)1 << (STEP_BITS - 1)) * (kernel == TWO_SHOT_NORM ? 1 : MIN_THREADS);
    }
}

static int64_t max_blocks(const struct launch *launch) {
    const struct transport_state *common = launch->job->link;
    const int64_t asked = launch->job->flags[FLAG_COLLECTIVE_BLOCKS];
    return asked ? least_of(asked, common->blocks) : common->blocks;
}

static int64_t clamped_power_of_two(int64_t wanted, int64_t min, int64_t max) {
    return least_of(most_of((int64_t)1 << opdock_ceil_log2(wanted), min), max);
}

/* One thread per vector, in the smallest blocks that suffice, which spreads them over more SMs. */
static struct grid vector_grid(const struct launch *launch, int64_t count) {
    const int64_t threads =
        clamped_power_of_two(divide_up(count, max_blocks(launch)), MIN_THREADS, MAX_THREADS);
    return (struct grid){least_of(divide_up(count, threads), max_blocks(launch)), threads, 0};
}

/* Upper limits for a grid of rows. */
struct limits {
    int64_t blocks, threads;
    int64_t vectors; /* of a row, per thread */
};

/* Sets and returns the threads per row: one per vector while the grid has threads to spare. */
static int64_t form_teams(struct rows *rows, int64_t count, struct limits max) {
    int64_t team = clamped_power_of_two(rows->vectors, 32, MAX_TEAM_THREADS);
    while (team > 32 && team / 2 * max.vectors >= rows->vectors &&
           count * team > max.blocks * max.threads)
        team /= 2;
    rows->team_log2 = opdock_ceil_log2(team);
    return team;
}

static struct grid row_grid(struct rows *rows, int64_t count, struct limits max) {
    const int64_t team = form_teams(rows, count, max);
    const int64_t threads =
        clamped_power_of_two(divide_up(count, max.blocks) * team, team, max.threads);
    return (struct grid){least_of(divide_up(count, threads / team), max.blocks), threads, 0};
}

static struct grid push_norm_grid(struct launch *launch, int64_t count) {
    struct collective_args *args = &launch->args.base;
    const int64_t vectors = args->rows->vectors;
    const int64_t parts = least_of(max_blocks(launch) / most_of(count, 1), MAX_PARTS);
    const int64_t team = clamped_power_of_two(divide_up(vectors, parts), MIN_THREADS, INT32_MAX);
    args->parts = 1;
    if (parts < 2 || team > MAX_TEAM_THREADS || vectors * args->peers.ranks < MIN_SPLIT_ROW_VECTORS)
        return row_grid(args->rows, count,
                        (struct limits){max_blocks(launch), MAX_TEAM_THREADS, HELD});
    args->parts = (int32_t)divide_up(vectors, team);
    args->rows->team_log2 = opdock_ceil_log2(team);
    return (struct grid){count * args->parts, team, 0};
}

/* Divides the blocks between q and k by the instructions that their rows take, at least one
 * each. */
static struct grid qk_grid(struct launch *launch, int64_t count) {
    enum { ROW_VECTORS = 96 }; /* a row's fixed cost, in vectors */
    struct rows *rows = launch->args.base.rows;
    const int64_t blocks = most_of(max_blocks(launch), 2);
    const double k_share = (double)(rows[1].vectors + ROW_VECTORS) /
                           (double)(rows[0].vectors + rows[1].vectors + (int64_t)2 * ROW_VECTORS);
    const int64_t for_k = least_of(most_of((int64_t)((double)blocks * k_share), 1), blocks - 1);
    const int64_t max[] = {blocks - for_k, for_k};
    int64_t threads = 32;
    for (int i = 0; i < 2; i++)
        threads = most_of(
            threads,
            row_grid(&rows[i], count, (struct limits){max[i], MAX_THREADS, QK_HELD}).threads);
    int64_t used[2];
    for (int i = 0; i < 2; i++)
        used[i] = least_of(divide_up(count, threads >> rows[i].team_log2), max[i]);
    launch->args.base.q_blocks = (int32_t)used[0];
    return (struct grid){used[0] + used[1], threads, 0};
}

/* Sets the threads per row for a kernel that also uses the block's barrier. It avoids 16 teams,
 * whose named barriers would include that one. */
static void form_teams_of_round(struct collective_args *args, int64_t count) {
    const struct limits max = {1, MAX_THREADS, HELD};
    if (form_teams(args->rows, least_of(count, args->round), max) == MAX_THREADS / 16)
        args->rows->team_log2++;
}

static struct grid pull_norm_grid(struct launch *launch, int64_t count) {
    struct collective_args *args = &launch->args.base;
    args->round = (int32_t)divide_up(most_of(count, 1), max_blocks(launch));
    form_teams_of_round(args, count);
    return (struct grid){divide_up(count, args->round),
                         least_of((int64_t)args->round << args->rows->team_log2, MAX_THREADS), 0};
}

/* Splits the items into the fewest rounds of about equal size that fit the stage and
 * round_bytes. */
static struct grid two_shot_grid(struct launch *launch, int64_t count, int64_t item_vectors) {
    struct collective_args *args = &launch->args.base;
    const int64_t slots = args->peers.stage_vectors / 2;
    const int64_t unit = divide_up(MIN_THREADS, item_vectors);
    const int64_t blocks = least_of(max_blocks(launch), slots / (unit * item_vectors));
    const int64_t vectors =
        least_of(launch->job->flags[FLAG_ROUND_BYTES] / VECTOR_BYTES, slots / blocks);
    const int64_t units = divide_up(most_of(count, 1), unit);
    const int64_t rounds = divide_up(units, blocks * most_of(vectors / (unit * item_vectors), 1));
    const int64_t min = least_of(vectors, MIN_ROUND_VECTORS) / (unit * item_vectors);
    args->round = (int32_t)(most_of(divide_up(units, blocks * rounds), min) * unit);
    form_teams_of_round(args, count);
    return (struct grid){least_of(divide_up(count, args->round), blocks), MAX_THREADS, 0};
}

struct grid grid_for(struct launch *launch, enum kernel kernel, int64_t count) {
    switch (kernel) {
    case PUSH:
    case PULL:
    case STAGE_COPY: return vector_grid(launch, count);
    case TWO_SHOT:
    case MULTICAST: return two_shot_grid(launch, count, 1);
    case TWO_SHOT_NORM:
        return two_shot_grid(launch, count, most_of(launch->args.base.rows->vectors, 1));
    case PUSH_NORM: return push_norm_grid(launch, count);
    case PULL_NORM: return pull_norm_grid(launch, count);
    case LOCAL_NORM:
        return row_grid(launch->args.base.rows, count,
                        (struct limits){max_blocks(launch), MAX_THREADS, HELD});
    case QK_NORM: return qk_grid(launch, count);
    default: return (struct grid){1, 1, 0};
    }
}
