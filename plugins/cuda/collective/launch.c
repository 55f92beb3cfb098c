/* Lays a call out for its kernels, and cuts it into launches. Every cut goes by dtype, shape and
 * flags alone, and is part of the signature; strides only choose between two forms of a kernel. */
#include "launch.h"

#include <opdock/ops.h>

#include <string.h>

enum {
    FEWEST_THREADS = 128,
    LEAST_ROUND = 1024, /* vectors, since fences take longer the more blocks have them */
    MOST_PARTS = 16,
    SHARED_ROW = 2048 /* vectors over all ranks, from which a row is worth several blocks */
};

static const void *find_kernel(enum kernel kernel, opdock_type type, bool strided) {
    kernel_finder *find = kernel < PUSH_NORM ? find_sum_kernel
                          : kernel < RESTAGE ? find_norm_kernel
                                             : find_engine_kernel;
    return find(kernel, type, strided);
}

opdock_status load_kernels(const opdock_host *host) {
    cudaError_t error = cudaSuccess;
    for (int i = 0; i < KERNELS * OPDOCK_TYPE_COUNT * 2 && error == cudaSuccess; i++) {
        struct cudaFuncAttributes attributes;
        const void *kernel =
            find_kernel((enum kernel)(i / 2 % KERNELS), (opdock_type)(i / 2 / KERNELS), i % 2);
        error = kernel ? cudaFuncGetAttributes(&attributes, kernel) : cudaSuccess;
    }
    return cuda_status(host, error, "loading kernels");
}

static int64_t vectors_of(const opdock_arg *tensor, int64_t elements) {
    return divide_up(elements * opdock_type_size(tensor->type), VECTOR_BYTES);
}

/* A plain tensor has rows of whole, aligned vectors, the same distance apart. */
static void add_tensor(struct launch *launch, int which, int param, int64_t width) {
    const opdock_arg *arg = &launch->job->args[param];
    const int size = opdock_type_size(arg->type);
    opdock_run runs[OPDOCK_MAX_RANK];
    int32_t count = opdock_runs_of(arg, runs);
    const bool in_rows = count == 2 && runs[0].length == width;
    const int64_t pitch = in_rows ? runs[1].stride : width * runs[0].stride;
    count = count == 1 || in_rows ? 0 : count;
    launch->all.work.tensors[which] = (struct tensor){
        arg->first,    pitch, runs[0].stride, width, (int16_t)size, (int16_t)launch->runs,
        (int16_t)count};
    if (launch->runs + count <= MOST_RUNS)
        memcpy(launch->all.runs + launch->runs, runs, (size_t)count * sizeof *runs);
    launch->runs += count;
    launch->strided |=
        arg->count && (runs[0].stride != size || count ||
                       ((uintptr_t)arg->first | (uint64_t)(pitch | width * size)) % VECTOR_BYTES);
}

/* `shards` rows of that width make up a mean. */
static void add_rows(struct launch *launch, int which, int64_t width, int32_t shards, int eps) {
    const opdock_arg *args = launch->job->args;
    const double share = 1 / ((double)most_of(width, 1) * shards);
    launch->all.work.rows[which] =
        (struct rows){vectors_of(&args[OPDOCK_ALL_REDUCE_X], width), 0, (float)share, share};
    launch->all.work.eps = args[eps].value.as.f;
    launch->all.work.eps_f32 = (float)args[eps].value.as.f;
}

static void plan_sum(struct launch *launch) {
    const opdock_arg *x = &launch->job->args[OPDOCK_ALL_REDUCE_X];
    add_tensor(launch, X, OPDOCK_ALL_REDUCE_X, x->count);
    add_tensor(launch, OUT, launch->op == RMSNORM ? OPDOCK_RMSNORM_OUT : OPDOCK_ALL_REDUCE_OUT,
               x->count);
    launch->items = vectors_of(x, x->count);
}

static void plan_rmsnorm(struct launch *launch) {
    static const int params[] = {[X] = OPDOCK_RMSNORM_X,
                                 [RESIDUAL] = OPDOCK_RMSNORM_RESIDUAL,
                                 [WEIGHT] = OPDOCK_RMSNORM_WEIGHT,
                                 [OUT] = OPDOCK_RMSNORM_OUT,
                                 [R] = OPDOCK_RMSNORM_R};
    const opdock_arg *args = launch->job->args;
    const int64_t width = args[OPDOCK_RMSNORM_WEIGHT].count;
    for (int which = X; which <= R; which++)
        add_tensor(launch, which, params[which], width);
    launch->items = width ? args[OPDOCK_RMSNORM_X].count / width : 0;
    add_rows(launch, 0, width, 1, OPDOCK_RMSNORM_EPS);
}

static void plan_qk(struct launch *launch) {
    const opdock_arg *args = launch->job->args;
    for (int i = 0; i < 2; i++) {
        const int64_t width = args[OPDOCK_QK_Q_WEIGHT + i].count;
        add_tensor(launch, QK_IN + i, OPDOCK_QK_Q + i, width);
        add_tensor(launch, QK_WEIGHT + i, OPDOCK_QK_Q_WEIGHT + i, width);
        add_tensor(launch, QK_OUT + i, OPDOCK_QK_Q_OUT + i, width);
        launch->items = width ? args[OPDOCK_QK_Q + i].count / width : launch->items;
        add_rows(launch, i, width, launch->job->group->ranks, OPDOCK_QK_EPS);
    }
}

opdock_status launch_plan(struct launch *launch, const opdock_job *job, enum op op, enum op as) {
    const struct channel *channel = job->link;
    const opdock_arg *x = &job->args[OPDOCK_ALL_REDUCE_X];
    launch->job = job;
    launch->op = op;
    launch->type = x->type;
    launch->strided = false;
    launch->items = launch->runs = 0;
    launch->all.work = (struct collective_work){.peers = channel->peers};
    (as == ALL_REDUCE ? plan_sum : as == RMSNORM ? plan_rmsnorm : plan_qk)(launch);
    const int64_t words[] = {op, x->type, x->count,
                             op == ALL_REDUCE || !x->ndim ? 0 : x->shape[x->ndim - 1],
                             op == QK ? job->args[OPDOCK_QK_K].count : 0};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        launch->all.work.signature = opdock_sign(launch->all.work.signature, words[i]);
    return launch->runs <= MOST_RUNS
               ? OPDOCK_OK
               : job->host->fail(OPDOCK_ERROR_VALUE,
                                 "the tensors have more elements than a GPU holds");
}

bool rows_fit(const opdock_job *job) {
    const struct room room = room_of(job->group->workspace_bytes, job->group->ranks);
    const int64_t vectors =
        vectors_of(&job->args[OPDOCK_RMSNORM_X], job->args[OPDOCK_RMSNORM_WEIGHT].count);
    return vectors <= least_of((int64_t)HELD * MOST_TEAM, room.inbox_vectors);
}

/* ---- Grids ---- */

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

/* What a launch's rows may take. */
struct bounds {
    int64_t blocks, threads;
    int64_t vectors; /* of a row, for a thread */
};

/* A thread has one vector of a row while there are threads to spare. Returns a team's threads. */
static int64_t form_teams(struct rows *rows, int64_t count, struct bounds most) {
    int64_t team = power_within(rows->vectors, 32, MOST_TEAM);
    while (team > 32 && team / 2 * most.vectors >= rows->vectors && count * team > most.blocks * most.threads)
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

/* q and k share the blocks by the instructions that their rows take, and each has at least one. Many
 * rows are read twice anyway, so a thread may have more of one than it holds. */
static struct grid qk_grid(struct launch *launch, int64_t count) {
    enum { ROW_VECTORS = 96 }; /* which cost what a row does besides its vectors */
    struct rows *rows = launch->all.work.rows;
    const int64_t blocks = most_of(most_blocks(launch), 2);
    const double k_share = (double)(rows[1].vectors + ROW_VECTORS) / (double)(rows[0].vectors + rows[1].vectors + (int64_t)2 * ROW_VECTORS);
    const int64_t for_k = least_of(most_of((int64_t)((double)blocks * k_share), 1), blocks - 1);
    const int64_t most[] = {blocks - for_k, for_k};
    int64_t threads = 32;
    for (int i = 0; i < 2; i++)
        threads = most_of(threads, row_grid(&rows[i], count, (struct bounds){most[i], MOST_THREADS, (int64_t)2 * HELD}).threads);
    int64_t taken[2];
    for (int i = 0; i < 2; i++)
        taken[i] = least_of(divide_up(count, threads >> rows[i].team_log2), most[i]);
    launch->all.work.q_blocks = (int32_t)taken[0];
    return (struct grid){taken[0] + taken[1], threads, 0};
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
    if (form_teams(work->rows, least_of(count, work->round), (struct bounds){1, MOST_THREADS, HELD}) == MOST_THREADS / 16)
        work->rows->team_log2++; /* 16 teams would take the block's own barrier too */
    return (struct grid){least_of(divide_up(count, work->round), blocks), MOST_THREADS, 0};
}

static struct grid grid_for(struct launch *launch, enum kernel kernel, int64_t count) {
    switch (kernel) {
    case PUSH:
    case PULL:
    case RESTAGE: return vector_grid(launch, count);
    case TWO_SHOT:
    case MULTICAST: return two_shot_grid(launch, count, 1);
    case TWO_SHOT_NORM:
        return two_shot_grid(launch, count, most_of(launch->all.work.rows->vectors, 1));
    case PUSH_NORM: return push_norm_grid(launch, count);
    case LOCAL_NORM: return row_grid(launch->all.work.rows, count, (struct bounds){most_blocks(launch), MOST_THREADS, HELD});
    case QK_NORM: return qk_grid(launch, count);
    default: return (struct grid){1, 1, 0};
    }
}

opdock_status launch_some(struct launch *launch, enum kernel kernel, int64_t first, int64_t count) {
    struct collective_work *work = &launch->all.work;
    struct grid grid = grid_for(launch, kernel, count);
    const uint64_t signature = work->signature;
    const int64_t words[] = {kernel, count, grid.blocks, grid.threads, work->round};
    for (size_t i = 0; i < sizeof words / sizeof *words && kernel != MARK; i++)
        work->signature = opdock_sign(work->signature, words[i]);
    work->first = first;
    work->count = count;
    grid.blocks += kernel < LOCAL_NORM;
    const opdock_status status =
        grid.blocks ? start_kernel(launch->job, find_kernel(kernel, launch->type, launch->strided),
                                   &launch->all, grid)
                    : OPDOCK_OK;
    work->signature = signature;
    return status;
}

static int64_t most_items(const struct launch *launch, enum kernel kernel) {
    const struct collective_work *work = &launch->all.work;
    switch (kernel) {
    case PUSH:
    case QK_NORM: return work->peers.inbox_vectors;
    case PUSH_NORM: return work->peers.inbox_vectors / most_of(work->rows->vectors, 1);
    case PULL: return least_of(work->peers.stage_vectors, MOST_ITEMS);
    case LOCAL_NORM: return INT64_MAX;
    default: /* a ticket must count the barriers, were one block to take the smallest rounds */
        return ((int64_t)1 << (STEP_BITS - 1)) * (kernel == TWO_SHOT_NORM ? 1 : FEWEST_THREADS);
    }
}

opdock_status launch_all(struct launch *launch, enum kernel kernel) {
    opdock_status status = OPDOCK_OK;
    int64_t done = 0;
    do {
        const int64_t count = least_of(launch->items - done, most_items(launch, kernel));
        status = launch_some(launch, kernel, done, count);
        done += count;
    } while (done < launch->items && status == OPDOCK_OK);
    return status;
}
