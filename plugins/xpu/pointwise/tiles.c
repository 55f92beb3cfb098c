/* Plans and launches the "tiled" kernel: see tiled.cl. */
#include "launch.h"

#include "pointwise_tiled_cl.h"

#include <opdock/sdk/picture.h>

#include <inttypes.h>
#include <stdio.h>

_Static_assert(SIDE_AXES == OPDOCK_SIDE_AXES, "the kernel takes a side of the planner's");

static const char *const settings[] = {POINTWISE_SETTINGS, "PACKS",       "CROSSED", "COLUMNS_LOG2",
                                       "ROWS_LOG2",        "LOCAL_BYTES", NULL};
static const char *const sources[] = {pointwise_tiled_cl, NULL};
static const struct kernel_def def = {"tiled", settings, sources, add_tile_maps};

struct tiles {
    opdock_tiling tiling;
    struct variant variant;
    int64_t along[2], count;
};

/* Bit i: operand i has one element for all of a work-item's packs. */
static uint32_t broadcast_in_tile(const struct call *call) {
    const opdock_loop *loop = &call->loop;
    uint32_t repeats = broadcast_along(call, 0);
    for (int i = 1; i < call->plan.operands; i++)
        for (int32_t axis = 1; axis < loop->ndim && loop->axes[0].stride[i]; axis++)
            if (loop->axes[axis].stride[i] == opdock_type_size(call->plan.stored[i]) &&
                loop->axes[0].stride[i] != loop->axes[axis].stride[i])
                return repeats & broadcast_along(call, axis);
    return repeats;
}

/* Chooses the largest tile that the flag and local memory allow. Returns false if not even one
 * subgroup's tile fits. */
static bool choose_tile(struct tiles *tiles, const opdock_job *job) {
    const opdock_simt device = simt_of(job);
    struct variant *variant = &tiles->variant;
    int32_t *set = variant->settings;
    int32_t item_bytes = 0;
    set[SET_CROSSED] = (int32_t)tiles->tiling.crossed;
    set[SET_TILE_PACKS] = (int32_t)least_of(set[SET_PACK], OPDOCK_MOST_TILE_PACKS);
    for (int i = 1; i < set[SET_OPERANDS]; i++)
        item_bytes += set[SET_CROSSED] >> i & 1
                          ? set[SET_TILE_PACKS] * set[SET_PACK] * element_size(variant, i)
                          : 0;
    int32_t group = group_size_from_flag(job, FLAG_TILE_GROUP);
    group = group > device.subgroup_size
                ? group
                : (int32_t)least_of(device.subgroup_size, opdock_opencl_of(job)->group_size);
    while (group * item_bytes > opdock_opencl_of(job)->local_bytes)
        group /= 2;
    if (group < device.subgroup_size || group * set[SET_TILE_PACKS] < set[SET_PACK])
        return false;
    const opdock_tile tile = {.pack = set[SET_PACK],
                              .subgroups_log2 = opdock_ceil_log2(group / device.subgroup_size)};
    variant->group_size = group;
    set[SET_LOCAL_BYTES] = group * item_bytes;
    set[SET_COLUMNS_LOG2] = opdock_choose_columns(&tiles->tiling, &device, tile);
    set[SET_ROWS_LOG2] = opdock_tile_log2(&device, tile) - set[SET_COLUMNS_LOG2];
    return true;
}

static const char *plan_tiles(struct tiles *tiles, const struct call *call) {
    const opdock_tiling *tiling = &tiles->tiling;
    tiles->variant = variant_of(call, &def, broadcast_in_tile(call));
    const int32_t *set = tiles->variant.settings;
    const char *refusal =
        opdock_plan_tiling(&tiles->tiling, &call->plan, &call->loop, set[SET_PACK]);
    if (refusal)
        return refusal;
    if (!choose_tile(tiles, call->job))
        return "the device has too little local memory or too small groups";
    tiles->count = call->loop.count;
    for (int side = 0; side < 2; side++) {
        tiles->along[side] =
            opdock_tiles_along(tiling->lengths[side], set[SET_COLUMNS_LOG2 + side]);
        tiles->count = tiles->count / tiling->lengths[side] * tiles->along[side];
    }
    if (call->loop.ndim - __builtin_popcountll(tiling->taken) > OTHER_AXES ||
        (tiling->lengths[OPDOCK_COLUMNS] | tiling->lengths[OPDOCK_ROWS]) > INT32_MAX / 2 ||
        tiles->count > UINT32_MAX / (uint32_t)tiles->variant.group_size / 2)
        return "it needs 64-bit indices or more axes";
    return buffers_are_aligned(call) ? NULL : UNALIGNED_BUFFER;
}

static const char *accepts(const struct call *call) {
    struct tiles tiles;
    return plan_tiles(&tiles, call);
}

static opdock_status run(const struct call *call) {
    const opdock_loop *loop = &call->loop;
    struct tiles tiles = {0};
    plan_tiles(&tiles, call);
    const opdock_tiling *tiling = &tiles.tiling;
    struct tiled_args args = {.common = common_args(call, loop)};
    for (int side = 0; side < 2; side++) {
        args.lengths[side] = (uint32_t)tiling->lengths[side];
        args.side_axes[side] = (uint32_t)tiling->side_axes[side];
        args.tiles[side] = opdock_divisor_of(tiles.along[side]);
        for (int32_t i = 0; i < tiling->side_axes[side]; i++)
            args.sides[side][i] = axis_of(&loop->axes[tiling->sides[side][i]]);
    }
    args.common.ndim = 0;
    for (int32_t axis = 0; axis < loop->ndim; axis++)
        if (!(tiling->taken >> axis & 1))
            args.others[args.common.ndim++] = axis_of(&loop->axes[axis]);
    struct launch launch = launch_of(call, tiles.variant);
    launch.groups = tiles.count;
    launch.args = &args;
    launch.args_bytes = sizeof args;
    return launch_kernel(call->job, call->job->state, &launch);
}

static size_t describe(const struct call *call, char *text, size_t capacity) {
    struct tiles tiles = {0};
    opdock_conversion conversion;
    const int32_t *set = tiles.variant.settings;
    if (plan_tiles(&tiles, call) ||
        plan_conversion(&conversion, &tiles.variant, call->job, tiles.tiling.source))
        return 0;
    const size_t at =
        (size_t)snprintf(text, capacity, "%" PRId64 " tiles of %d x %d; ", tiles.count,
                         1 << set[SET_COLUMNS_LOG2], 1 << set[SET_ROWS_LOG2]);
    return at < capacity ? at + opdock_describe_conversion(&conversion, text + at, capacity - at)
                         : at;
}

static size_t draw(const struct call *call, char *svg, size_t capacity) {
    struct tiles tiles = {0};
    opdock_conversion conversion;
    if (plan_tiles(&tiles, call) ||
        plan_conversion(&conversion, &tiles.variant, call->job, tiles.tiling.source))
        return 0;
    return opdock_draw_conversion(
        &conversion, 1 << tiles.variant.settings[SET_ROWS_LOG2],
        "A tile. The input is adjacent across it, and the output down it.", svg, capacity);
}

const struct launcher tiled_launcher = {accepts, run, describe, draw};
