/* Chooses the axes, shape and thread layouts of the tiles of a transposed pointwise call. */
#include <opdock/sdk/tiling.h>

#include <stdlib.h>

static int32_t min_of(int32_t a, int32_t b) {
    return a < b ? a : b;
}

static bool is_contiguous(const opdock_pointwise *plan, const opdock_axis *axis, int operand) {
    return axis->stride[operand] == opdock_type_size(plan->stored[operand]);
}

/* Returns the first input that is contiguous along another axis than the output, or 0. Sets `*axis`
 * to that axis. */
static int find_transposed(const opdock_pointwise *plan, const opdock_loop *loop, int32_t *axis) {
    for (int i = 1; i < plan->operands; i++) {
        if (!loop->axes[0].stride[i] || is_contiguous(plan, loop->axes, i))
            continue;
        for (*axis = 1; *axis < loop->ndim; ++*axis)
            if (is_contiguous(plan, &loop->axes[*axis], i))
                return i;
    }
    return 0;
}

static void add_axis(opdock_tiling *tiling, const opdock_loop *loop, int side, int32_t axis) {
    tiling->sides[side][tiling->side_axes[side]++] = (uint8_t)axis;
    tiling->lengths[side] *= loop->axes[axis].length;
    tiling->taken |= (uint64_t)1 << axis;
}

/* Extends a side that would leave much of a tile empty with its operand's next axis. */
static bool lengthen(opdock_tiling *tiling, const opdock_loop *loop, int side) {
    enum { TYPICAL_SIDE = 128, LONG_SIDE = 8 * TYPICAL_SIDE };
    const opdock_axis *axes = loop->axes;
    const int operand = side == OPDOCK_ROWS ? tiling->source : 0;
    const int64_t length = tiling->lengths[side];
    int32_t next = 0;
    if (tiling->side_axes[side] == OPDOCK_SIDE_AXES || length >= LONG_SIDE ||
        length % TYPICAL_SIDE == 0)
        return false;
    for (int32_t axis = 1; axis < loop->ndim; axis++)
        if (!(tiling->taken >> axis & 1) && axes[axis].length <= INT32_MAX / 2 / length &&
            (!next || llabs(axes[axis].stride[operand]) < llabs(axes[next].stride[operand])))
            next = axis;
    if (next)
        add_axis(tiling, loop, side, next);
    return next != 0;
}

const char *opdock_plan_tiling(opdock_tiling *tiling, const opdock_pointwise *plan,
                               const opdock_loop *loop, int32_t pack) {
    int32_t transposed_axis = 0;
    *tiling =
        (opdock_tiling){.source = find_transposed(plan, loop, &transposed_axis), .lengths = {1, 1}};
    if (!tiling->source)
        return "no input is transposed";
    if ((loop->axes[0].length | loop->axes[transposed_axis].length) & (pack - 1))
        return "rows or columns are no whole number of packs";
    for (int i = 0; i < plan->operands; i++) {
        const int32_t along = is_contiguous(plan, loop->axes, i) ? 0 : transposed_axis;
        if (!loop->axes[0].stride[i] && !loop->axes[transposed_axis].stride[i])
            continue;
        if (!is_contiguous(plan, &loop->axes[along], i) || (i == 0 && along))
            return "an operand is adjacent along neither of a tile's axes";
        if (!opdock_packs_are_aligned(plan, loop, i, along, pack))
            return "rows or columns are not aligned to a pack";
        tiling->crossed |= (uint32_t)(along != 0) << i;
    }
    add_axis(tiling, loop, OPDOCK_COLUMNS, 0);
    add_axis(tiling, loop, OPDOCK_ROWS, transposed_axis);
    for (bool longer = true; longer;) {
        const int shorter = tiling->lengths[OPDOCK_ROWS] < tiling->lengths[OPDOCK_COLUMNS];
        longer = lengthen(tiling, loop, shorter) || lengthen(tiling, loop, !shorter);
    }
    return NULL;
}

int32_t opdock_tile_log2(const opdock_simt *device, opdock_tile tile) {
    const int32_t share = tile.pack * min_of(tile.pack, OPDOCK_MOST_TILE_PACKS);
    return __builtin_ctz((unsigned)(device->subgroup_size * share)) + tile.subgroups_log2;
}

int32_t opdock_choose_columns(const opdock_tiling *tiling, const opdock_simt *device,
                              opdock_tile tile) {
    enum { STEPS_TO_DOUBLE = 12 }; /* this many steps away from a square double the cost */
    const int32_t bits = opdock_tile_log2(device, tile);
    const int32_t pack_log2 = __builtin_ctz((unsigned)tile.pack);
    int64_t cheapest = INT64_MAX;
    int32_t best = pack_log2;
    for (int32_t log2 = pack_log2; log2 <= bits - pack_log2; log2++) {
        const int64_t cost = opdock_tiles_along(tiling->lengths[OPDOCK_COLUMNS], log2) *
                             opdock_tiles_along(tiling->lengths[OPDOCK_ROWS], bits - log2) *
                             (STEPS_TO_DOUBLE + abs(log2 - (bits + 1) / 2));
        best = cost < cheapest ? log2 : best;
        cheapest = cost < cheapest ? cost : cheapest;
    }
    return best;
}

/* A pack lies along the side that is contiguous in memory, and so do the first lanes and
 * subgroups. */
static void fill_layout(opdock_nested_axis *axes, const opdock_conversion_request *request,
                        opdock_tile tile, int contiguous) {
    enum { PLAIN_LANES = 8 }; /* a straight read is conflict-free only with this few lanes */
    const int32_t lanes = request->device.subgroup_size;
    const int32_t packs = min_of(tile.pack, OPDOCK_MOST_TILE_PACKS);
    const int32_t threads = request->shape[contiguous] / tile.pack;
    const int32_t along = min_of(threads, tile.plain ? min_of(PLAIN_LANES, lanes) : lanes);
    const int32_t subgroups = threads / along;
    axes[contiguous] = (opdock_nested_axis){subgroups, 1, 1, along, tile.pack, 1, 1};
    axes[!contiguous] = (opdock_nested_axis){.subgroup = (1 << tile.subgroups_log2) / subgroups,
                                             .batch = tile.plain ? packs : 1,
                                             .outer = 1,
                                             .thread = lanes / along,
                                             .element = tile.plain ? 1 : packs,
                                             .subgroup_stride = subgroups,
                                             .thread_stride = along};
}

opdock_conversion_request opdock_tile_request(const opdock_simt *device, opdock_tile tile) {
    opdock_conversion_request request = {
        .device = *device,
        .element_bytes = tile.element_bytes,
        .ndim = 2,
        .shape = {[OPDOCK_COLUMNS] = 1 << tile.columns_log2,
                  [OPDOCK_ROWS] = 1 << (opdock_tile_log2(device, tile) - tile.columns_log2)}};
    fill_layout(request.source, &request, tile, OPDOCK_ROWS);
    fill_layout(request.destination, &request, tile, OPDOCK_COLUMNS);
    return request;
}
