/* Lays a call out for its kernels, and cuts it into launches. The cut into grids goes by dtype,
 * shape and flags alone, and is part of the signature; strides only choose between two forms of a
 * kernel. */
#include "ways.h"

#include <opdock/ops.h>

#include <string.h>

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
    add_tensor(launch, OUT,
               launch->op == RMSNORM ? OPDOCK_ALL_REDUCE_RMSNORM_OUT : OPDOCK_ALL_REDUCE_OUT,
               x->count);
    launch->items = vectors_of(x, x->count);
}

static void plan_rmsnorm(struct launch *launch) {
    static const int params[] = {[X] = OPDOCK_ALL_REDUCE_RMSNORM_X,
                                 [RESIDUAL] = OPDOCK_ALL_REDUCE_RMSNORM_RESIDUAL,
                                 [WEIGHT] = OPDOCK_ALL_REDUCE_RMSNORM_WEIGHT,
                                 [OUT] = OPDOCK_ALL_REDUCE_RMSNORM_OUT,
                                 [R] = OPDOCK_ALL_REDUCE_RMSNORM_R};
    const opdock_arg *args = launch->job->args;
    const int64_t width = args[OPDOCK_ALL_REDUCE_RMSNORM_WEIGHT].count;
    for (int which = X; which <= R; which++)
        add_tensor(launch, which, params[which], width);
    launch->items = width ? args[OPDOCK_ALL_REDUCE_RMSNORM_X].count / width : 0;
    add_rows(launch, 0, width, 1, OPDOCK_ALL_REDUCE_RMSNORM_EPS);
}

static void plan_qk(struct launch *launch) {
    const opdock_arg *args = launch->job->args;
    for (int i = 0; i < 2; i++) {
        const int64_t width = args[OPDOCK_QK_NORM_Q_WEIGHT + i].count;
        add_tensor(launch, QK_IN + i, OPDOCK_QK_NORM_Q + i, width);
        add_tensor(launch, QK_WEIGHT + i, OPDOCK_QK_NORM_Q_WEIGHT + i, width);
        add_tensor(launch, QK_OUT + i, OPDOCK_QK_NORM_Q_OUT + i, width);
        launch->items = width ? args[OPDOCK_QK_NORM_Q + i].count / width : launch->items;
        add_rows(launch, i, width, launch->job->group->ranks, OPDOCK_QK_NORM_EPS);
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
    launch->all.work.signature = opdock_sign_args(op, job);
    return launch->runs <= MOST_RUNS
               ? OPDOCK_OK
               : job->host->fail(OPDOCK_ERROR_VALUE,
                                 "the tensors have more elements than a GPU holds");
}

bool rows_fit(const opdock_job *job) {
    const struct room room = room_of(job->group->workspace_bytes, job->group->ranks);
    const int64_t vectors = vectors_of(&job->args[OPDOCK_ALL_REDUCE_RMSNORM_X],
                                       job->args[OPDOCK_ALL_REDUCE_RMSNORM_WEIGHT].count);
    return vectors <= least_of((int64_t)HELD * MOST_TEAM, room.inbox_vectors);
}

/* A grid whose blocks wait for other ranks, in as many launches as this rank's share of the GPU
 * asks. Ranks need not cut it alike: each takes its blocks in order, and a block waits only for the
 * same block of the others, and for those that have parts of its row. */
static opdock_status start_waiting(struct launch *launch, const void *kernel, struct grid grid) {
    struct resident *resident = ((const struct channel *)launch->job->link)->resident;
    struct collective_work *work = &launch->all.work;
    const int32_t parts = (int32_t)most_of(work->parts, 1);
    const int32_t fitting = resident_blocks(resident, work->blocks + 1, launch->job->stream) - 1;
    const int32_t step = (int32_t)most_of(fitting / parts, 1) * parts;
    opdock_status status = OPDOCK_OK;
    work->peers.alone &= resident_is_alone(resident);
    for (int32_t end = step; work->first_block < work->blocks && status == OPDOCK_OK; end += step) {
        grid.blocks = least_of(end, work->blocks) - work->first_block;
        status = start_kernel(launch->job, kernel, &launch->all, grid);
        work->first_block = end;
    }
    return status;
}

opdock_status launch_some(struct launch *launch, enum kernel kernel, int64_t first, int64_t count) {
    struct collective_work *work = &launch->all.work;
    struct grid grid = grid_for(launch, kernel, count);
    const void *function = find_kernel(kernel, launch->type, launch->strided);
    const uint64_t signature = work->signature;
    const int64_t words[] = {kernel, count, grid.blocks, grid.threads, work->round};
    if (kernel != MARK)
        work->signature = opdock_sign(work->signature, words, sizeof words / sizeof *words);
    work->first = first;
    work->count = count;
    work->first_block = -1;
    work->blocks = (int32_t)grid.blocks;
    grid.blocks += kernel < LOCAL_NORM;
    const opdock_status status =
        kernel < LOCAL_NORM && work->phase == WHOLE ? start_waiting(launch, function, grid)
        : grid.blocks ? start_kernel(launch->job, function, &launch->all, grid)
                      : OPDOCK_OK;
    work->signature = signature;
    return status;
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
