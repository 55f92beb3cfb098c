/* Plans and launches the tiled kernel, for calls with a transposed input: see tiled.cuh. */
#include "launch.h"
#include "planned.h"

#include <opdock/sdk/picture.h>

#include <inttypes.h>
#include <stdio.h>

static const struct tile_plan plans[] = {PLANNED_TILES};

static int element_size(const struct launch *launch, int operand) {
    return opdock_type_size(launch->plan.stored[operand]);
}

/* Plans that differ only in shape are consecutive, with the fewest columns first. */
static const struct tile_plan *first_plan(struct tile_kind kind) {
    const struct tile_plan *plan = plans;
    while (plan->kind.size != kind.size || plan->kind.pack != kind.pack ||
           plan->kind.read != kind.read || plan->kind.warps_log2 != kind.warps_log2)
        plan++;
    return plan;
}

static const struct tile_plan *plan_of(struct tile_kind kind) {
    const struct tile_plan *first = first_plan(kind);
    return first + (kind.columns_log2 - first->kind.columns_log2);
}

/* Only READ_WIDE has a choice of tile shapes. The other reads exist to be measured against it. */
static const struct tile_plan *choose_plan(const struct launch *launch, const opdock_job *job,
                                           enum tile_read read) {
    enum { LARGE_FROM_PACKS = 16 }; /* per thread of a large tile, per multiprocessor */
    const opdock_simt device = simt_of(job);
    const int64_t large_tile = (int64_t)device.subgroup_size << LARGE_TILE_WARPS_LOG2;
    struct tile_kind kind = {element_size(launch, launch->tiling.source), launch->kernel.pack, read,
                             0, LARGE_TILE_WARPS_LOG2};
    if (read != READ_WIDE)
        return first_plan(kind);
    if (launch->loop.count / kind.pack <
        large_tile * LARGE_FROM_PACKS * opdock_cuda_of(job)->multiprocessors)
        kind.warps_log2 = SMALL_TILE_WARPS_LOG2;
    kind.columns_log2 = opdock_choose_columns(&launch->tiling, &device, tile_of(kind));
    return plan_of(kind);
}

const char *launch_plan_tiled(struct launch *launch, const opdock_job *job,
                              const struct kernels *kernels) {
    const opdock_pointwise *plan = &launch->plan;
    const opdock_loop *loop = &launch->loop;
    opdock_tiling *tiling = &launch->tiling;
    launch->kernel = kernels->tiled;
    if (!launch->kernel.function)
        return "it has no kernel for this mix of dtypes";
    opdock_loop_plan(&launch->loop, plan->arg, plan->operands);
    const char *refusal = opdock_plan_tiling(tiling, plan, loop, launch->kernel.pack);
    if (refusal)
        return refusal;
    if (has_64bit_strides(launch) ||
        loop->ndim - __builtin_popcountll(tiling->taken) > MAX_AXES32 ||
        (tiling->lengths[COLUMNS] | tiling->lengths[ROWS]) > INT32_MAX / 2 ||
        loop->count / launch->kernel.pack / launch->kernel.pack > INT32_MAX)
        return "it needs 64-bit indices or more axes";
    const bool keeps_bits = plan->op == OPDOCK_COPY && plan->stored[0] == plan->stored[1];
    const enum tile_read read = keeps_bits ? (enum tile_read)job->flags[FLAG_TILE_READ] : READ_WIDE;
    if (read != READ_WIDE)
        launch->kernel = tiled_copy_kernel(element_size(launch, 0), read);
    launch->tile = choose_plan(launch, job, read);
    return NULL;
}

static struct axis32 axis32_of(const struct launch *launch, int32_t axis) {
    struct axis32 narrow = {.by = opdock_divisor_of(launch->loop.axes[axis].length)};
    for (int i = 0; i < launch->plan.operands; i++)
        narrow.stride[i] = (int32_t)launch->loop.axes[axis].stride[i];
    return narrow;
}

opdock_status launch_run_tiled(const struct launch *launch, const opdock_job *job) {
    const opdock_tiling *tiling = &launch->tiling;
    const struct tile_plan *plan = launch->tile;
    struct tiled_args args = {
        .common = common_args(launch),
        .crossed = tiling->crossed,
        .sides_log2 = {(uint32_t)plan->kind.columns_log2, (uint32_t)plan->rows_log2},
        .places = plan->places};
    struct grid grid = {1, opdock_cuda_of(job)->warp_size << plan->kind.warps_log2, 0};
    for (int side = 0; side < 2; side++) {
        args.lengths[side] = (uint32_t)tiling->lengths[side];
        args.tiles[side] = opdock_divisor_of(
            opdock_tiles_along(tiling->lengths[side], (int)args.sides_log2[side]));
        args.side_axes[side] = (uint32_t)tiling->side_axes[side];
        for (int32_t i = 0; i < tiling->side_axes[side]; i++)
            args.sides[side][i] = axis32_of(launch, tiling->sides[side][i]);
        grid.blocks *= args.tiles[side].length;
    }
    args.common.ndim = 0;
    for (int32_t axis = 0; axis < launch->loop.ndim; axis++) {
        if (tiling->taken >> axis & 1)
            continue;
        args.others[args.common.ndim++] = axis32_of(launch, axis);
        grid.blocks *= launch->loop.axes[axis].length;
    }
    for (int i = 1; i < launch->plan.operands; i++) {
        if (!(tiling->crossed >> i & 1))
            continue;
        struct tile_kind kind = plan->kind;
        kind.size = element_size(launch, i);
        const struct tile_plan *input_plan = plan_of(kind);
        args.offsets[i - 1] = input_plan->offsets;
        args.stages[i - 1] = (uint32_t)grid.shared_bytes;
        grid.shared_bytes += input_plan->shared_bytes;
    }
    return start_kernel(job, launch->kernel.function, &args, grid);
}

/* Repeats the build's planning, for the details that planned.h leaves out. */
static opdock_conversion conversion_of(const struct launch *launch, const opdock_job *job) {
    const opdock_simt device = simt_of(job);
    const opdock_conversion_request request = tile_request(&device, launch->tile->kind);
    opdock_conversion conversion;
    opdock_plan_conversion(&conversion, &request);
    return conversion;
}

void launch_describe_tiled(const struct launch *launch, const opdock_job *job, char *text,
                           size_t capacity) {
    const opdock_tiling *tiling = &launch->tiling;
    const opdock_conversion conversion = conversion_of(launch, job);
    const size_t at =
        (size_t)snprintf(text, capacity, "%" PRId64 " x %" PRId64 " elements in tiles of %d x %d; ",
                         tiling->lengths[COLUMNS], tiling->lengths[ROWS],
                         1 << launch->tile->kind.columns_log2, 1 << launch->tile->rows_log2);
    if (at < capacity)
        opdock_describe_conversion(&conversion, text + at, capacity - at);
}

size_t launch_draw_tiled(const struct launch *launch, const opdock_job *job, char *svg,
                         size_t capacity) {
    const opdock_conversion conversion = conversion_of(launch, job);
    return opdock_draw_conversion(
        &conversion, 1 << launch->tile->rows_log2,
        "A tile. The input is adjacent across it, and the output down it.", svg, capacity);
}

const char *tiled_available(const opdock_job *job) {
    const opdock_simt planned = PLANNED_DEVICE;
    const opdock_simt device = simt_of(job);
    if (device.subgroup_size != planned.subgroup_size || device.banks != planned.banks ||
        device.vector_bytes != planned.vector_bytes || device.bank_bytes != planned.bank_bytes)
        return "its plans were made for other warps or banks";
    return kernels_available(job);
}
