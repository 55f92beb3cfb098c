/* Lays a call with a transposed input out over tiles: see tiled.cuh. */
#include "launch.h"
#include "planned.h"

#include <opdock/sdk/picture.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const struct tile_plan plans[] = {PLANNED_TILES};
static const struct tile_plan *const plans_end = plans + sizeof plans / sizeof *plans;

static int size_of(const struct launch *launch, int operand) {
    return opdock_type_size(launch->plan.stored[operand]);
}

static bool is_straight(const struct launch *launch, int operand) {
    return launch->loop.axes[0].stride[operand] == size_of(launch, operand);
}

/* Finds the first input that is adjacent along another axis than the output, and returns it. */
static int find_crossing(const struct launch *launch, int32_t *axis) {
    const opdock_loop *loop = &launch->loop;
    for (int i = 1; i < launch->plan.operands; i++) {
        if (!loop->axes[0].stride[i] || is_straight(launch, i))
            continue;
        for (*axis = 1; *axis < loop->ndim; ++*axis)
            if (loop->axes[*axis].stride[i] == size_of(launch, i))
                return i;
    }
    return 0;
}

static const char *check_operand(struct launch *launch, int i, int32_t crossing) {
    const opdock_loop *loop = &launch->loop;
    const int32_t adjacent = is_straight(launch, i) ? 0 : crossing;
    if (!loop->axes[0].stride[i] && !loop->axes[crossing].stride[i])
        return NULL;
    if (loop->axes[adjacent].stride[i] != size_of(launch, i) || (i == 0 && adjacent))
        return "an operand is adjacent along neither of a tile's axes";
    launch->tiling.crossed |= (unsigned)(adjacent != 0) << i;
    uintptr_t starts = (uintptr_t)launch->plan.arg[i]->first + (uintptr_t)loop->offset[i];
    for (int32_t axis = 0; axis < loop->ndim; axis++)
        starts |= axis == adjacent ? 0 : (uintptr_t)loop->axes[axis].stride[i];
    return starts & (uintptr_t)(launch->kernel.pack * size_of(launch, i) - 1)
               ? "rows or columns are not aligned to a pack"
               : NULL;
}

static void add_axis(struct launch *launch, int side, int32_t axis) {
    struct tiling *tiling = &launch->tiling;
    tiling->sides[side][tiling->side_axes[side]++] = (uint8_t)axis;
    tiling->lengths[side] *= launch->loop.axes[axis].length;
    tiling->taken |= (uint64_t)1 << axis;
}

/* A side that would leave much of a tile empty takes the axis that comes next in the operand. */
static bool lengthen(struct launch *launch, int side, int operand) {
    enum { TYPICAL_SIDE = 128, LONG_SIDE = 8 * TYPICAL_SIDE };
    const struct tiling *tiling = &launch->tiling;
    const opdock_axis *axes = launch->loop.axes;
    const int64_t length = tiling->lengths[side];
    int32_t next = 0;
    if (tiling->side_axes[side] == SIDE_AXES || length >= LONG_SIDE || length % TYPICAL_SIDE == 0)
        return false;
    for (int32_t axis = 1; axis < launch->loop.ndim; axis++)
        if (!(tiling->taken >> axis & 1) && axes[axis].length <= INT32_MAX / 2 / length &&
            (!next || llabs(axes[axis].stride[operand]) < llabs(axes[next].stride[operand])))
            next = axis;
    if (next)
        add_axis(launch, side, next);
    return next != 0;
}

static int64_t tiles_along(int64_t length, int side_log2) {
    return ((length - 1) >> side_log2) + 1;
}

static const struct tile_plan *first_plan(const struct launch *launch, int size, int warps_log2) {
    const struct tile_plan *plan = plans;
    while (plan->kind.size != size || plan->kind.pack != launch->kernel.pack ||
           plan->kind.read != launch->tiling.read || plan->kind.warps_log2 != warps_log2)
        plan++;
    return plan;
}

/* The shape that takes the fewest tiles, where each step away from a square counts as a few
 * more. */
static void choose_shape(struct launch *launch, const opdock_job *job, int operand) {
    enum {
        STEPS_TO_DOUBLE = 12,
        LARGE_FROM_PACKS = 16 /* for each thread of a tile on each multiprocessor */
    };
    struct tiling *tiling = &launch->tiling;
    const int64_t large_tile = (int64_t)opdock_cuda_of(job)->warp_size << LARGE_TILE_WARPS_LOG2;
    const bool large = tiling->read != READ_WIDE ||
                       launch->loop.count / launch->kernel.pack >=
                           large_tile * LARGE_FROM_PACKS * opdock_cuda_of(job)->multiprocessors;
    const struct tile_plan *plan = first_plan(
        launch, size_of(launch, operand), large ? LARGE_TILE_WARPS_LOG2 : SMALL_TILE_WARPS_LOG2);
    const struct tile_kind kind = plan->kind;
    const int best_log2 = (plan->kind.columns_log2 + plan->rows_log2 + 1) / 2;
    int64_t least = INT64_MAX;
    for (int log2 = kind.columns_log2;
         plan < plans_end && plan->kind.columns_log2 == log2 && plan->kind.read == kind.read &&
         plan->kind.warps_log2 == kind.warps_log2;
         plan++, log2++) {
        const int64_t cost = tiles_along(tiling->lengths[COLUMNS], log2) *
                             tiles_along(tiling->lengths[ROWS], plan->rows_log2) *
                             (STEPS_TO_DOUBLE + abs(log2 - best_log2));
        tiling->plan = cost < least ? plan : tiling->plan;
        least = cost < least ? cost : least;
    }
}

const char *launch_plan_tiled(struct launch *launch, const opdock_job *job,
                              const struct kernels *kernels) {
    const opdock_pointwise *plan = &launch->plan;
    const opdock_loop *loop = &launch->loop;
    struct tiling *tiling = &launch->tiling;
    int32_t crossing = 0;
    launch->kernel = kernels->tiled;
    if (!launch->kernel.function)
        return "it has no kernel for this mix of dtypes";
    opdock_loop_plan(&launch->loop, plan->arg, plan->operands);
    const int crossed = find_crossing(launch, &crossing);
    if (!crossed)
        return "no input is transposed";
    if ((loop->axes[0].length | loop->axes[crossing].length) & (launch->kernel.pack - 1))
        return "rows or columns are no whole number of packs";
    *tiling = (struct tiling){.lengths = {1, 1}};
    for (int i = 0; i < plan->operands; i++) {
        const char *reason = check_operand(launch, i, crossing);
        if (reason)
            return reason;
    }
    add_axis(launch, COLUMNS, 0);
    add_axis(launch, ROWS, crossing);
    const int operands[] = {[COLUMNS] = 0, [ROWS] = crossed};
    for (bool longer = true; longer;) {
        const int shorter = tiling->lengths[ROWS] < tiling->lengths[COLUMNS] ? ROWS : COLUMNS;
        longer = lengthen(launch, shorter, operands[shorter]) ||
                 lengthen(launch, !shorter, operands[!shorter]);
    }
    if (has_far_strides(launch) || loop->ndim - __builtin_popcountll(tiling->taken) > NEAR_AXES ||
        (tiling->lengths[COLUMNS] | tiling->lengths[ROWS]) > INT32_MAX / 2 ||
        loop->count / launch->kernel.pack / launch->kernel.pack > INT32_MAX)
        return "it needs 64-bit indices or more axes";
    if (plan->op == OPDOCK_COPY && plan->stored[0] == plan->stored[1])
        tiling->read = (enum tile_read)job->flags[FLAG_TILE_READ];
    if (tiling->read != READ_WIDE)
        launch->kernel = tiled_copy_kernel(size_of(launch, 0), tiling->read);
    choose_shape(launch, job, crossed);
    return NULL;
}

static struct near_axis near_axis_of(const struct launch *launch, int32_t axis) {
    struct near_axis near = {.by = divisor_of(launch->loop.axes[axis].length)};
    for (int i = 0; i < launch->plan.operands; i++)
        near.stride[i] = (int32_t)launch->loop.axes[axis].stride[i];
    return near;
}

opdock_status launch_run_tiled(const struct launch *launch, const opdock_job *job) {
    const struct tiling *tiling = &launch->tiling;
    const struct tile_plan *plan = tiling->plan;
    struct tiled_work all = {
        .work = launch_work(launch),
        .crossed = tiling->crossed,
        .sides_log2 = {(uint32_t)plan->kind.columns_log2, (uint32_t)plan->rows_log2},
        .places = plan->places};
    struct grid grid = {1, opdock_cuda_of(job)->warp_size << plan->kind.warps_log2, 0};
    for (int side = 0; side < 2; side++) {
        all.lengths[side] = (uint32_t)tiling->lengths[side];
        all.tiles[side] = divisor_of(tiles_along(tiling->lengths[side], (int)all.sides_log2[side]));
        all.side_axes[side] = (uint32_t)tiling->side_axes[side];
        for (int32_t i = 0; i < tiling->side_axes[side]; i++)
            all.sides[side][i] = near_axis_of(launch, tiling->sides[side][i]);
        grid.blocks *= all.tiles[side].length;
    }
    all.work.ndim = 0;
    for (int32_t axis = 0; axis < launch->loop.ndim; axis++) {
        if (tiling->taken >> axis & 1)
            continue;
        all.others[all.work.ndim++] = near_axis_of(launch, axis);
        grid.blocks *= launch->loop.axes[axis].length;
    }
    for (int i = 1; i < launch->plan.operands; i++) {
        if (!(tiling->crossed >> i & 1))
            continue;
        const struct tile_plan *own = first_plan(launch, size_of(launch, i), plan->kind.warps_log2);
        own += plan->kind.columns_log2 - own->kind.columns_log2;
        all.offsets[i - 1] = own->offsets;
        all.stages[i - 1] = (uint32_t)grid.shared_bytes;
        grid.shared_bytes += own->shared_bytes;
    }
    return start_kernel(job, launch->kernel.function, &all, grid);
}

/* The build's plan again, with all that the kernel has no need of. */
static opdock_conversion conversion_of(const struct launch *launch, const opdock_job *job) {
    const opdock_simt device = simt_of(job);
    const opdock_conversion_request request = tile_request(&device, launch->tiling.plan->kind);
    opdock_conversion conversion;
    opdock_plan_conversion(&conversion, &request);
    return conversion;
}

void launch_describe_tiled(const struct launch *launch, const opdock_job *job, char *text,
                           size_t capacity) {
    const struct tiling *tiling = &launch->tiling;
    const opdock_conversion conversion = conversion_of(launch, job);
    const size_t at =
        (size_t)snprintf(text, capacity, "%" PRId64 " x %" PRId64 " elements in tiles of %d x %d; ",
                         tiling->lengths[COLUMNS], tiling->lengths[ROWS],
                         1 << tiling->plan->kind.columns_log2, 1 << tiling->plan->rows_log2);
    if (at < capacity)
        opdock_describe_conversion(&conversion, text + at, capacity - at);
}

size_t launch_draw_tiled(const struct launch *launch, const opdock_job *job, char *svg,
                         size_t capacity) {
    const opdock_conversion conversion = conversion_of(launch, job);
    return opdock_draw_conversion(
        &conversion, 1 << launch->tiling.plan->rows_log2,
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
