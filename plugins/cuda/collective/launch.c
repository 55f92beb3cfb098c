/* Fills in the collective kernels' arguments and splits a call into launches.
 *
 * The split into grids depends only on dtype, shape and flags, and is hashed into the signature
 * that ranks compare. Strides only choose between a kernel's plain and strided forms. */
#include "launch.h"

#include <opdock/positions.h>

#include <string.h>

static const void *find_kernel(enum kernel kernel, opdock_type type, bool strided) {
    kernel_finder *find = kernel < PUSH_NORM    ? find_sum_kernel
                          : kernel < STAGE_COPY ? find_norm_kernel
                                                : find_nccl_kernel;
    return find(kernel, type, strided);
}

opdock_status load_kernels(const opdock_host *host) {
    cudaError_t error = cudaSuccess;
    for (int i = 0; i < KERNEL_COUNT * OPDOCK_TYPE_COUNT * 2 && error == cudaSuccess; i++) {
        struct cudaFuncAttributes attributes;
        const void *kernel = find_kernel((enum kernel)(i / 2 % KERNEL_COUNT),
                                         (opdock_type)(i / 2 / KERNEL_COUNT), i % 2);
        error = kernel ? cudaFuncGetAttributes(&attributes, kernel) : cudaSuccess;
    }
    return cuda_status(host, error, "loading kernels");
}

static int64_t vectors_of(const opdock_arg *tensor, int64_t elements) {
    return divide_up(elements * opdock_type_size(tensor->type), VECTOR_BYTES);
}

/* Adds a tensor to the arguments. It needs the strided kernel unless its rows are whole, aligned
 * vectors with a constant pitch. */
static void add_tensor(struct launch *launch, int slot, int param, int64_t width) {
    const opdock_arg *arg = &launch->job->args[param];
    const int size = opdock_type_size(arg->type);
    opdock_run runs[OPDOCK_MAX_RANK];
    int32_t count = opdock_runs_of(arg, runs);
    const bool in_rows = count == 2 && runs[0].length == width;
    const int64_t pitch = in_rows ? runs[1].stride : width * runs[0].stride;
    count = count == 1 || in_rows ? 0 : count;
    launch->args.base.tensors[slot] = (struct tensor){
        arg->first,    pitch, runs[0].stride, width, (int16_t)size, (int16_t)launch->runs,
        (int16_t)count};
    if (launch->runs + count <= MAX_RUNS)
        memcpy(launch->args.runs + launch->runs, runs, (size_t)count * sizeof *runs);
    launch->runs += count;
    launch->strided |=
        arg->count && (runs[0].stride != size || count ||
                       ((uintptr_t)arg->first | (uint64_t)(pitch | width * size)) % VECTOR_BYTES);
}

/* Sets up a norm whose mean is over `shards` rows of `width` elements. */
static void add_rows(struct launch *launch, int slot, int64_t width, int32_t shards, int eps) {
    const opdock_arg *operands = launch->job->args;
    const double inverse_width = 1 / ((double)most_of(width, 1) * shards);
    launch->args.base.rows[slot] = (struct rows){vectors_of(&operands[OPDOCK_ALL_REDUCE_X], width),
                                                 0, (float)inverse_width, inverse_width};
    launch->args.base.eps = operands[eps].value.as.f;
    launch->args.base.eps_f32 = (float)operands[eps].value.as.f;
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
    const opdock_arg *operands = launch->job->args;
    const int64_t width = operands[OPDOCK_ALL_REDUCE_RMSNORM_WEIGHT].count;
    for (int slot = X; slot <= R; slot++)
        add_tensor(launch, slot, params[slot], width);
    launch->items = width ? operands[OPDOCK_ALL_REDUCE_RMSNORM_X].count / width : 0;
    add_rows(launch, 0, width, 1, OPDOCK_ALL_REDUCE_RMSNORM_EPS);
}

static void plan_qk(struct launch *launch) {
    const opdock_arg *operands = launch->job->args;
    for (int i = 0; i < 2; i++) {
        const int64_t width = operands[OPDOCK_QK_NORM_Q_WEIGHT + i].count;
        add_tensor(launch, QK_IN + i, OPDOCK_QK_NORM_Q + i, width);
        add_tensor(launch, QK_WEIGHT + i, OPDOCK_QK_NORM_Q_WEIGHT + i, width);
        add_tensor(launch, QK_OUT + i, OPDOCK_QK_NORM_Q_OUT + i, width);
        launch->items = width ? operands[OPDOCK_QK_NORM_Q + i].count / width : launch->items;
        add_rows(launch, i, width, launch->job->group->ranks, OPDOCK_QK_NORM_EPS);
    }
}

opdock_status launch_plan(struct launch *launch, const opdock_job *job, enum op op, enum op as) {
    const struct transport_state *common = job->link;
    const opdock_arg *x = &job->args[OPDOCK_ALL_REDUCE_X];
    launch->job = job;
    launch->op = op;
    launch->type = x->type;
    launch->strided = false;
    launch->items = launch->runs = 0;
    launch->args.base = (struct collective_args){.peers = common->peers};
    (as == ALL_REDUCE ? plan_sum : as == RMSNORM ? plan_rmsnorm : plan_qk)(launch);
    launch->args.base.signature = opdock_sign_args(op, job);
    return launch->runs <= MAX_RUNS
               ? OPDOCK_OK
               : job->host->fail(OPDOCK_ERROR_VALUE,
                                 "the tensors have more elements than a GPU holds");
}

bool rows_fit(const opdock_job *job) {
    const struct workspace_layout layout =
        workspace_layout_of(job->group->workspace_bytes, job->group->ranks);
    const int64_t vectors = vectors_of(&job->args[OPDOCK_ALL_REDUCE_RMSNORM_X],
                                       job->args[OPDOCK_ALL_REDUCE_RMSNORM_WEIGHT].count);
    return vectors <= least_of((int64_t)HELD * MAX_TEAM_THREADS, layout.inbox_vectors);
}

/* Runs a grid whose blocks wait for other ranks, split into launches that fit this rank's share of
 * the SMs. Ranks may split it differently: each runs its blocks in order, and a block waits only
 * for the same block of the other ranks and for blocks that hold parts of its row. */
static opdock_status launch_within_share(struct launch *launch, const void *kernel,
                                         struct grid grid) {
    struct occupancy_share *occupancy =
        ((const struct transport_state *)launch->job->link)->occupancy;
    struct collective_args *args = &launch->args.base;
    const int32_t parts = (int32_t)most_of(args->parts, 1);
    const int32_t fitting =
        occupancy_max_blocks(occupancy, args->blocks + 1, launch->job->stream) - 1;
    const int32_t step = (int32_t)most_of(fitting / parts, 1) * parts;
    opdock_status status = OPDOCK_OK;
    args->peers.alone &= occupancy_is_alone(occupancy);
    for (int32_t end = step; args->first_block < args->blocks && status == OPDOCK_OK; end += step) {
        grid.blocks = least_of(end, args->blocks) - args->first_block;
        status = start_kernel(launch->job, kernel, &launch->args, grid);
        args->first_block = end;
    }
    return status;
}

opdock_status launch_range(struct launch *launch, enum kernel kernel, int64_t first,
                           int64_t count) {
    struct collective_args *args = &launch->args.base;
    struct grid grid = grid_for(launch, kernel, count);
    const void *function = find_kernel(kernel, launch->type, launch->strided);
    const uint64_t signature = args->signature;
    const int64_t words[] = {kernel, count, grid.blocks, grid.threads, args->round};
    if (kernel != PROGRESS)
        args->signature = opdock_sign(args->signature, words, sizeof words / sizeof *words);
    args->first = first;
    args->count = count;
    args->first_block = -1;
    args->blocks = (int32_t)grid.blocks;
    grid.blocks += kernel < LOCAL_NORM;
    const opdock_status status =
        kernel < LOCAL_NORM && args->phase == FUSED ? launch_within_share(launch, function, grid)
        : grid.blocks ? start_kernel(launch->job, function, &launch->args, grid)
                      : OPDOCK_OK;
    args->signature = signature;
    return status;
}

opdock_status launch_all(struct launch *launch, enum kernel kernel) {
    opdock_status status = OPDOCK_OK;
    int64_t done = 0;
    do {
        const int64_t count = least_of(launch->items - done, max_items(launch, kernel));
        status = launch_range(launch, kernel, done, count);
        done += count;
    } while (done < launch->items && status == OPDOCK_OK);
    return status;
}
