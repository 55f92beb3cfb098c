/* Plans and launches the packed and strided kernels: see kernel.cuh. */
#include "launch.h"

#include "plugin.h"

enum { SMALL_CALLS_BLOCK = 128 };

/* Leaves room for the last block's spare threads, and for a span that ends past its row. */
static const int64_t max_index32 = INT32_MAX - 4 * MAX_BLOCK;

bool has_64bit_strides(const struct launch *launch) {
    const opdock_loop *loop = &launch->loop;
    bool too_long = false;
    for (int32_t axis = 0; axis < loop->ndim; axis++)
        for (int i = 0; i < launch->plan.operands; i++)
            too_long |= loop->axes[axis].stride[i] != (int32_t)loop->axes[axis].stride[i];
    return too_long;
}

/* Cuts rows into spans, with teams as wide as a row can keep busy, up to a warp. */
static void plan_teams(struct launch *launch, struct kernel kernel) {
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
    launch->index64 = loop->ndim > MAX_AXES32 || has_64bit_strides(launch) ||
                      launch->threads > max_index32 || launch->row_packs > max_index32;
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
    plan_teams(launch, kernels->packed);
    return launch->index64 ? "it needs 64-bit indices or more axes" : NULL;
}

void launch_plan_strided(struct launch *launch, const struct kernels *kernels) {
    opdock_loop_plan(&launch->loop, launch->plan.arg, launch->plan.operands);
    plan_teams(launch, kernels->strided);
    if (launch->index64) {
        plan_teams(launch, kernels->strided64);
        launch->index64 = true;
    }
}

struct pointwise_args common_args(const struct launch *launch) {
    const opdock_pointwise *plan = &launch->plan;
    struct pointwise_args common = {
        .relation = (uint8_t)(plan->op == OPDOCK_ACTIVATE ? plan->activation : (int32_t)plan->op),
        .team_log2 = (uint8_t)launch->team_log2,
        .ndim = (uint8_t)launch->loop.ndim,
        .tail = (uint8_t)(launch->loop.axes[0].length & (launch->kernel.pack - 1))};
    for (int i = 0; i < plan->operands; i++) {
        common.types[i] = (uint8_t)plan->stored[i];
        if (opdock_is_tensor(plan->arg[i]))
            common.at[i] = plan->arg[i]->first + launch->loop.offset[i];
        else
            common.bits[i] = plan->bits[i];
    }
    return common;
}

/* Returns the bytes of unused shared memory that a block requests, to limit occupancy. Loads beyond
 * those that hide the latency only make DRAM switch between reading and writing more often. */
static size_t occupancy_padding(const struct launch *launch, const opdock_job *job, int64_t blocks,
                                int64_t block) {
    enum { MAX_PADDING = 48 << 10, RESERVED = 1 << 10, MIN_BLOCKS = 64 };
    const opdock_cuda *device = opdock_cuda_of(job);
    const opdock_pointwise *plan = &launch->plan;
    int64_t limit = job->flags[FLAG_BYTES_IN_FLIGHT];
    if (!limit || launch->kernel.pack == 1 ||
        blocks < (int64_t)MIN_BLOCKS * device->multiprocessors)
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
    return (size_t)(share < 0 ? 0 : share < MAX_PADDING ? share : MAX_PADDING);
}

/* `common` must be the first member of the kernel's argument. */
static opdock_status launch_rows(const struct launch *launch, const opdock_job *job,
                                 struct pointwise_args *common) {
    int64_t block = job->flags[FLAG_BLOCK_WARPS] << WARP_LOG2;
    if (launch->threads <= block * opdock_cuda_of(job)->multiprocessors) /* to end soonest */
        block = least_of(block, SMALL_CALLS_BLOCK);
    int64_t blocks = (launch->threads + common->tail + block - 1) / block;
    const struct grid grid = {blocks, block,
                              (int64_t)occupancy_padding(launch, job, blocks, block)};
    return start_kernel(job, launch->kernel.function, common, grid);
}

static opdock_status launch_rows64(const struct launch *launch, const opdock_job *job) {
    struct row_args64 args = {.common = common_args(launch),
                              .threads = (uint64_t)launch->threads,
                              .row_packs = (uint64_t)launch->row_packs};
    for (int32_t axis = 0; axis < launch->loop.ndim; axis++)
        args.axes[axis] = launch->loop.axes[axis];
    args.axes[0].length = launch->spans;
    return launch_rows(launch, job, &args.common);
}

opdock_status launch_run(const struct launch *launch, const opdock_job *job) {
    if (launch->index64)
        return launch_rows64(launch, job);
    const opdock_loop *loop = &launch->loop;
    struct row_args32 args = {.common = common_args(launch),
                              .threads = (uint32_t)launch->threads,
                              .row_packs = (uint32_t)launch->row_packs};
    for (int32_t axis = 0; axis < loop->ndim; axis++) {
        struct axis32 *narrow = &args.axes[axis];
        for (int i = 0; i < launch->plan.operands; i++)
            narrow->stride[i] =
                (int32_t)loop->axes[axis].stride[i] * (axis ? 1 : launch->kernel.pack);
        if (axis == loop->ndim - 1) /* the outermost index is never divided */
            break;
        narrow->by = opdock_divisor_of(axis ? loop->axes[axis].length : launch->spans);
    }
    return launch_rows(launch, job, &args.common);
}
