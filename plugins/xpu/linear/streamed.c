/* Plans the "streamed" kernel: see streamed.cl. */
#include "launch.h"

#include "linear_streamed_cl.h"

enum { SET_TOKENS = SET_KERNEL_SPECIFIC, SET_AHEAD };
enum { SMALL_GROUP = 32, MEDIUM_GROUP = 128 };

static const char *const settings[] = {WEIGHT_SETTINGS, "TOKENS", "AHEAD", NULL};
static const char *const sources[] = {linear_streamed_cl, NULL};
static const struct kernel_def def = {"streamed", settings, sources, add_linear_sources};

const char *streamed_refusal(const struct product *product) {
    const struct linear_args *args = &product->args;
    const struct weight *weight = &args->weight;
    if (product->wide)
        return "it does not compute in f64";
    if (args->depth % chunk_length(weight) || args->depth > INT32_MAX)
        return "K is not a whole number of chunks, or needs 64-bit indices";
    if (!product->aligned || weight->row % VECTOR_BYTES ||
        ((uintptr_t)product->call.weight->first |
         (product->call.up ? (uintptr_t)product->call.up->first : 0)) %
            VECTOR_BYTES)
        return "rows are not contiguous and aligned to 16 bytes";
    const bool has_factors =
        weight->factors[SCALE].type != ABSENT || weight->factors[OFFSET].type != ABSENT;
    if (has_factors && product->call.ids && args->rows % BAND)
        return "N is not a multiple of 4";
    return has_factors && args->second_row % BAND ? "N / 2 is not a multiple of 4" : NULL;
}

/* A work-item for each chunk of a row, unless the device is full with fewer: each one pays for its
 * addresses and its share of the reduction. Longer chunks and more tokens take so many registers
 * that a compute unit would hold only one larger group. */
static int64_t items_for(const struct product *product, int64_t tokens) {
    const opdock_job *job = product->job;
    const int32_t chunk = chunk_length(&product->args.weight);
    const int64_t to_fill = opdock_opencl_of(job)->compute_units * job->flags[FLAG_LINEAR_ITEMS];
    const int64_t blocks = product->call.ids ? divide_up(product->tokens, tokens) : 1;
    const int64_t needed =
        divide_up(2 * to_fill, most_of(divide_up(product->args.columns, BAND) * blocks, 1)) - 1;
    const int64_t items = most_of(least_of(product->args.depth / chunk, needed), SMALL_GROUP);
    return chunk > RUN || tokens > 1 ? least_of(items, MEDIUM_GROUP) : items;
}

/* A typed kernel has room for no more tokens than the call needs. All others share one size. */
struct blocks streamed_blocks(const struct product *product) {
    const opdock_job *job = product->job;
    const struct weight *weight = &product->args.weight;
    int64_t tokens = job->flags[FLAG_LINEAR_TOKENS];
    const int64_t sharing = tokens_per_matrix(product);
    if (product->typed && sharing < tokens)
        tokens = least_of(tokens, 1 << opdock_ceil_log2(sharing));
    const int64_t room = opdock_opencl_of(job)->local_bytes / (int64_t)sizeof(float);
    const int64_t wanted = least_of(product->typed ? items_for(product, tokens) : MEDIUM_GROUP,
                                    room / (tokens * (SIDES * BAND + 1)) - SUM_PARTS);
    struct variant variant = product_variant(product, &def);
    variant.group_size = group_size_from_flag(job, FLAG_LINEAR_GROUP);
    while (variant.group_size > most_of(wanted, 1))
        variant.group_size /= 2;
    variant.settings[SET_VALUE] = (int32_t)weight->values.type;
    variant.settings[SET_BITS] = (int32_t)weight->bits;
    variant.settings[SET_TOKENS] = (int32_t)tokens;
    variant.settings[SET_AHEAD] =
        product->typed && chunk_length(weight) <= job->flags[FLAG_LINEAR_AHEAD];
    return (struct blocks){variant, (int32_t)tokens, BAND};
}
