#include "ways.h"

#include "plugin.h"

/* Leaves room for the last block's spare threads, and for a span that ends past its row. */
static const int64_t near_limit = INT32_MAX - 4 * MAX_BLOCK;

bool has_far_strides(const struct launch *launch) {
    const opdock_loop *loop = &launch->loop;
    bool far = false;
    for (int32_t axis = 0; axis < loop->ndim; axis++)
        for (int i = 0; i < launch->plan.operands; i++)
            far |= loop->axes[axis].stride[i] != (int32_t)loop->axes[axis].stride[i];
    return far;
}

/* A team is as wide as the row can keep busy. */
static void divide(struct launch *launch, struct kernel kernel) {
    const opdock_loop *loop = &launch->loop;
    int pack_log2 = opdock_ceil_log2(kernel.pack);
    int packs_log2 = opdock_ceil_log2(kernel.packs);
    launch->kernel = kernel;
    launch->row_packs = loop->axes[0].length >> pack_log2;
    int team_log2 = opdock_ceil_log2(launch->row_packs) - packs_log2;
    launch->team_log2 = team_log2 < 0 ? 0 : team_log2 > WARP_LOG2 ? WARP_LOG2 : team_log2;
    launch->spans = ((launch->row_packs - 1) >> (launch->team_log2 + packs_log2)) + 1;
    launch->threads = launch->spans << launch->team_log2;
    for (int32_t axis = 1; axis < loop->ndim; axis++)
        launch->threads *= loop->axes[axis].length;
    launch->far = loop->ndim > NEAR_AXES || has_far_strides(launch) ||
                  launch->threads > near_limit || launch->row_packs > near_limit;
}

const char *launch_plan_packed(struct launch *launch, const struct kernels *kernels) {
    const opdock_pointwise *plan = &launch->plan;
    opdock_loop *loop = &launch->loop;
    const int pack = kernels->packed.pack;
    if (!kernels->packed.function)
        return "it has no kernel for this mix of dtypes";
    opdock_loop_plan(loop, plan->arg, plan->operands);
    if (loop->ndim > 1 && (loop->axes[0].length & (pack - 1)))
        return "rows are no whole number of packs";
    const char *refusal = opdock_packing_refusal(plan, loop, pack);
    if (refusal)
        return refusal;
    divide(launch, kernels->packed);
    return launch->far ? "it needs 64-bit indices or more axes" : NULL;
}

void launch_plan_strided(struct launch *launch, const struct kernels *kernels) {
    opdock_loop_plan(&launch->loop, launch->plan.arg, launch->plan.operands);
    divide(launch, kernels->strided);
    if (launch->far) {
        divide(launch, kernels->far);
        launch->far = true;
    }
}

struct work launch_work(const struct launch *launch) {
    const opdock_pointwise *plan = &launch->plan;
    struct work work = {.relation = (uint8_t)plan->op,
                        .team_log2 = (uint8_t)launch->team_log2,
                        .ndim = (uint8_t)launch->loop.ndim,
                        .tail = (uint8_t)(launch->loop.axes[0].length & (launch->kernel.pack - 1))};
    for (int i = 0; i < plan->operands; i++) {
        work.types[i] = (uint8_t)plan->stored[i];
        if (opdock_is_tensor(plan->arg[i]))
            work.at[i] = plan->arg[i]->first + launch->loop.offset[i];
        else
            work.bits[i] = plan->bits[i];
    }
    return work;
}

/* Shared memory that a block asks for and never touches, to hold down how many run at once. More
 * loads than hide the latency only make the memory switch between reading and writing more often.
 */
static size_t ballast(const struct launch *launch, const opdock_job *job, int64_t blocks,
                      int64_t block) {
    enum { MOST = 48 << 10, RESERVED = 1 << 10, LEAST_BLOCKS = 64 };
    const opdock_cuda *device = opdock_cuda_of(job);
    const opdock_pointwise *plan = &launch->plan;
    int64_t limit = job->flags[FLAG_BYTES_IN_FLIGHT];
    if (!limit || launch->kernel.pack == 1 ||
        blocks < (int64_t)LEAST_BLOCKS * device->multiprocessors)
        return 0;
    int64_t loaded = 0;
    for (int i = 1; i < plan->operands; i++)
        if (plan->arg[i]->count == plan->arg[0]->count)
            loaded += block * launch->kernel.packs * launch->kernel.pack *
                      opdock_type_size(plan->stored[i]);
    if (!loaded)
        return 0;
    int64_t share =
        device->shared_bytes / ((limit + loaded - 1) / loaded) / RESERVED * RESERVED - RESERVED;
    return (size_t)(share < 0 ? 0 : share < MOST ? share : MOST);
}

/* `work` is the first member of the kernel's argument. */
static opdock_status start(const struct launch *launch, const opdock_job *job, struct work *work) {
    int64_t block = job->flags[FLAG_BLOCK_WARPS] << WARP_LOG2;
    int64_t blocks = (launch->threads + work->tail + block - 1) / block;
    const struct grid grid = {blocks, block, (int64_t)ballast(launch, job, blocks, block)};
    return start_kernel(job, launch->kernel.function, work, grid);
}

static opdock_status run_far(const struct launch *launch, const opdock_job *job) {
    struct far_work all = {.work = launch_work(launch),
                           .threads = (uint64_t)launch->threads,
                           .row_packs = (uint64_t)launch->row_packs};
    for (int32_t axis = 0; axis < launch->loop.ndim; axis++)
        all.axes[axis] = launch->loop.axes[axis];
    all.axes[0].length = launch->spans;
    return start(launch, job, &all.work);
}

opdock_status launch_run(const struct launch *launch, const opdock_job *job) {
    if (launch->far)
        return run_far(launch, job);
    const opdock_loop *loop = &launch->loop;
    struct near_work all = {.work = launch_work(launch),
                            .threads = (uint32_t)launch->threads,
                            .row_packs = (uint32_t)launch->row_packs};
    for (int32_t axis = 0; axis < loop->ndim; axis++) {
        struct near_axis *near = &all.axes[axis];
        for (int i = 0; i < launch->plan.operands; i++)
            near->stride[i] =
                (int32_t)loop->axes[axis].stride[i] * (axis ? 1 : launch->kernel.pack);
        if (axis == loop->ndim - 1) /* the outermost index is never divided */
            break;
        near->by = opdock_divisor_of(axis ? loop->axes[axis].length : launch->spans);
    }
    return start(launch, job, &all.work);
}
