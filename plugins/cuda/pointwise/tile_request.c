/* The nested layouts of a tile. On each side a pack lies along the axis that is adjacent in memory,
 * and so do the first lanes and subgroups. */
#include "tile_plans.h"

/* A straight read has no conflicts only where a subgroup is no longer than this. */
enum { PLAIN_LANES = 8 };

static int32_t least(int32_t a, int32_t b) {
    return a < b ? a : b;
}

static void fill_layout(opdock_nested_axis *axes, const opdock_conversion_request *request,
                        struct tile_kind kind, int adjacent) {
    const int32_t lanes = request->device.subgroup_size;
    const int32_t packs = least(kind.pack, MOST_TILE_PACKS);
    const int32_t threads = request->shape[adjacent] / kind.pack;
    const bool plain = kind.read != READ_WIDE;
    const int32_t along = least(threads, plain ? PLAIN_LANES : lanes);
    const int32_t subgroups = threads / along;
    axes[adjacent] = (opdock_nested_axis){subgroups, 1, 1, along, kind.pack, 1, 1};
    axes[!adjacent] = (opdock_nested_axis){.subgroup = (1 << kind.warps_log2) / subgroups,
                                           .batch = plain ? packs : 1,
                                           .outer = 1,
                                           .thread = lanes / along,
                                           .element = plain ? 1 : packs,
                                           .subgroup_stride = subgroups,
                                           .thread_stride = along};
}

opdock_conversion_request tile_request(const opdock_simt *device, struct tile_kind kind) {
    const int32_t elements =
        (device->subgroup_size << kind.warps_log2) * kind.pack * least(kind.pack, MOST_TILE_PACKS);
    opdock_conversion_request request = {
        .device = *device,
        .element_bytes = kind.size,
        .ndim = 2,
        .shape = {[COLUMNS] = 1 << kind.columns_log2, [ROWS] = elements >> kind.columns_log2},
        .straight = kind.read == READ_STRAIGHT};
    fill_layout(request.source, &request, kind, ROWS);
    fill_layout(request.destination, &request, kind, COLUMNS);
    return request;
}
