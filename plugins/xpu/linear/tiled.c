/* Plans the "tiled" kernel: see tiled.cl. */
#include "launch.h"

#include "linear_tiled_cl.h"

enum { SET_SIDE = SET_KERNEL_SPECIFIC, SET_PER_ITEM };
enum { MIN_SIDE = 2, MAX_SIDE = 16, FEW_SUMS = 4, MANY_SUMS = 8 };

static const char *const settings[] = {WEIGHT_SETTINGS, "SIDE", "PER_ITEM", NULL};
static const char *const sources[] = {linear_tiled_cl, NULL};
static const struct kernel_def def = {"tiled", settings, sources, add_linear_sources};

/* Large tiles read half as much for each product. They pay if there are enough to fill the device.
 */
static int32_t per_item_for(const struct product *product, int32_t side) {
    const int64_t given = product->job->flags[FLAG_LINEAR_TILE];
    const int64_t tile = (int64_t)side * MANY_SUMS;
    const int64_t tokens = product->tokens;
    if (given)
        return given >= MANY_SUMS ? MANY_SUMS : FEW_SUMS;
    const bool fills =
        tokens_per_matrix(product) > tile / 2 &&
        (double)divide_up(tokens, tile) * (double)divide_up(product->args.columns, tile / SIDES) >=
            opdock_opencl_of(product->job)->compute_units;
    return product->typed && !product->wide && fills ? MANY_SUMS : FEW_SUMS;
}

/* Chooses the largest square work-group that the flag and local memory allow. */
struct blocks tiled_blocks(const struct product *product) {
    const int32_t items = group_size_from_flag(product->job, FLAG_TILE_GROUP);
    const int32_t item_bytes = 2 * RUN * opdock_type_size(product->wide ? OPDOCK_F64 : OPDOCK_F32);
    const int64_t most = least_of(items, opdock_opencl_of(product->job)->local_bytes / item_bytes);
    int32_t side = MAX_SIDE;
    while (side > MIN_SIDE && (int64_t)side * side > most)
        side /= 2;
    const int32_t per_item = (int32_t)least_of(per_item_for(product, side), side);
    struct variant variant = product_variant(product, &def);
    variant.group_size = side * side;
    variant.settings[SET_SIDE] = side;
    variant.settings[SET_PER_ITEM] = per_item;
    return (struct blocks){variant, side * per_item, side * per_item / SIDES};
}
