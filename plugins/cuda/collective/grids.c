/* How much one grid takes, and how its blocks and threads share that. */
#include "ways.h"

enum {
    FEWEST_THREADS = 128,
    LEAST_ROUND = 1024, /* vectors, since fences take longer the more blocks have them */
    MOST_PARTS = 16,
    SHARED_ROW = 2048 /* vectors over all ranks, from which a row is worth several blocks */
};

int64_t most_items(const struct launch *launch, enum kernel kernel) {
    const struct collective_work *work = &launch->all.work;
    switch (kernel) {
    case PUSH:
    case QK_NORM: return work->peers.inbox_vectors;
    case PUSH_NORM: return work->peers.inbox_vectors / most_of(work->rows->vectors, 1);
    case PULL: return least_of(work->peers.stage_vectors, MOST_ITEMS);
    case PULL_NORM:
        return least_of(work->peers.stage_vectors, MOST_ITEMS) / most_of(work->rows->vectors, 1);
    case LOCAL_NORM: return INT64_MAX;
    default: /* a ticket must count the barriers, were one block to take the smallest rounds */
        return ((int64_t)1 << (STEP_BITS - 1)) * (kernel == TWO_SHOT_NORM ? 1 : FEWEST_THREADS);
    }
}

static int64_t most_blocks(const struct launch *launch) {
    const struct channel *channel = launch->job->link;
    const int64_t asked = launch->job->flags[FLAG_COLLECTIVE_BLOCKS];
    return asked ? least_of(asked, channel->blocks) : channel->blocks;
}

static int64_t power_within(int64_t wanted, int64_t least, int64_t most) {
    return least_of(most_of((int64_t)1 << opdock_ceil_log2(wanted), least), most);
}

/* A thread to a vector, in blocks as small as will do, to have the more multiprocessors. */
static struct grid vector_grid(const struct launch *launch, int64_t count) {
    const int64_t threads =
        power_within(divide_up(count, most_blocks(launch)), FEWEST_THREADS, MOST_THREADS);
    return (struct grid){least_of(divide_up(count, threads), most_blocks(launch)), threads, 0};
}

/* What a grid's rows may take. */
struct bounds {
    int64_t blocks, threads;
    int64_t vectors; /* of a row, for a thread */
};

/* A thread has one vector of a row while there are threads to spare. Returns a team's threads. */
static int64_t form_teams(struct rows *rows, int64_t count, struct bounds most) {
    int64_t team = power_within(rows->vectors, 32, MOST_TEAM);
    while (team > 32 && team / 2 * most.vectors >= rows->vectors &&
           count * team > most.blocks * most.threads)
        team /= 2;
    rows->team_log2 = opdock_ceil_log2(team);
    return team;
}

static struct grid row_grid(struct rows *rows, int64_t count, struct bounds most) {
    const int64_t team = form_teams(rows, count, most);
    const int64_t threads = power_within(divide_up(count, most.blocks) * team, team, most.threads);
    return (struct grid){least_of(divide_up(count, threads / team), most.blocks), threads, 0};
}

static struct grid push_norm_grid(struct launch *launch, int64_t count) {
    struct collective_work *work = &launch->all.work;
    const int64_t vectors = work->rows->vectors;
    const int64_t parts = least_of(most_blocks(launch) / most_of(count, 1), MOST_PARTS);
    const int64_t team = power_within(divide_up(vectors, parts), FEWEST_THREADS, INT32_MAX);
    work->parts = 1;
    if (parts < 2 || team > MOST_TEAM || vectors * work->peers.ranks < SHARED_ROW)
        return row_grid(work->rows, count, (struct bounds){most_blocks(launch), MOST_TEAM, HELD});
    work->parts = (int32_t)divide_up(vectors, team);
    work->rows->team_log2 = opdock_ceil_log2(team);
    return (struct grid){count * work->parts, team, 0};
}

/* q and k share the blocks by the instructions that their rows take, and each has at least one. */
static struct grid qk_grid(struct launch *launch, int64_t count) {
    enum { ROW_VECTORS = 96 }; /* which cost what a row does besides its vectors */
    struct rows *rows = launch->all.work.rows;
    const int64_t blocks = most_of(most_blocks(launch), 2);
    const double k_share = (double)(rows[1].vectors + ROW_VECTORS) /
                           (double)(rows[0].vectors + rows[1].vectors + (int64_t)2 * ROW_VECTORS);
    const int64_t for_k = least_of(most_of((int64_t)((double)blocks * k_share), 1), blocks - 1);
    const int64_t most[] = {blocks - for_k, for_k};
    int64_t threads = 32;
    for (int i = 0; i < 2; i++)
        threads = most_of(
            threads,
            row_grid(&rows[i], count, (struct bounds){most[i], MOST_THREADS, QK_HELD}).threads);
    int64_t taken[2];
    for (int i = 0; i < 2; i++)
        taken[i] = least_of(divide_up(count, threads >> rows[i].team_log2), most[i]);
    launch->all.work.q_blocks = (int32_t)taken[0];
    return (struct grid){taken[0] + taken[1], threads, 0};
}

/* For a block that has barriers of its own, whose number 16 teams would take too. */
static void form_teams_of_round(struct collective_work *work, int64_t count) {
    const struct bounds most = {1, MOST_THREADS, HELD};
    if (form_teams(work->rows, least_of(count, work->round), most) == MOST_THREADS / 16)
        work->rows->team_log2++;
}

static struct grid pull_norm_grid(struct launch *launch, int64_t count) {
    struct collective_work *work = &launch->all.work;
    work->round = (int32_t)divide_up(most_of(count, 1), most_blocks(launch));
    form_teams_of_round(work, count);
    return (struct grid){divide_up(count, work->round),
                         least_of((int64_t)work->round << work->rows->team_log2, MOST_THREADS), 0};
}

/* Rounds of about equal size, as few as fit on the stage and within the flag. */
static struct grid two_shot_grid(struct launch *launch, int64_t count, int64_t item_vectors) {
    struct collective_work *work = &launch->all.work;
    const int64_t slots = work->peers.stage_vectors / 2;
    const int64_t grain = divide_up(FEWEST_THREADS, item_vectors);
    const int64_t blocks = least_of(most_blocks(launch), slots / (grain * item_vectors));
    const int64_t vectors =
        least_of(launch->job->flags[FLAG_ROUND_BYTES] / VECTOR_BYTES, slots / blocks);
    const int64_t grains = divide_up(most_of(count, 1), grain);
    const int64_t rounds = divide_up(grains, blocks * most_of(vectors / (grain * item_vectors), 1));
    const int64_t least = least_of(vectors, LEAST_ROUND) / (grain * item_vectors);
    work->round = (int32_t)(most_of(divide_up(grains, blocks * rounds), least) * grain);
    form_teams_of_round(work, count);
    return (struct grid){least_of(divide_up(count, work->round), blocks), MOST_THREADS, 0};
}

struct grid grid_for(struct launch *launch, enum kernel kernel, int64_t count) {
    switch (kernel) {
    case PUSH:
    case PULL:
    case RESTAGE: return vector_grid(launch, count);
    case TWO_SHOT:
    case MULTICAST: return two_shot_grid(launch, count, 1);
    case TWO_SHOT_NORM:
        return two_shot_grid(launch, count, most_of(launch->all.work.rows->vectors, 1));
    case PUSH_NORM: return push_norm_grid(launch, count);
    case PULL_NORM: return pull_norm_grid(launch, count);
    case LOCAL_NORM:
        return row_grid(launch->all.work.rows, count,
                        (struct bounds){most_blocks(launch), MOST_THREADS, HELD});
    case QK_NORM: return qk_grid(launch, count);
    default: return (struct grid){1, 1, 0};
    }
}
