/* The implementations of linear: "streamed" for few tokens, and "tiled" for many and for any
 * layout. */
#include "launch.h"

#include <stdio.h>

enum { SELDOM = 20, TILED = 40, STREAMED = 60 }; /* priorities */

struct impl_data {
    const char *(*refusal)(const struct product *product); /* optional */
    struct blocks (*blocks)(const struct product *product);
};

/* A tile takes 64 tokens, so a small weight has too few tiles to fill the device. */
static int32_t streamed_priority(const opdock_job *job) {
    enum { FEW_TOKENS = 16, TILE = 64 };
    const opdock_linear_call call = opdock_linear_of(job);
    const bool few_tiles = !call.ids && call.rows / TILE < opdock_opencl_of(job)->compute_units;
    const int64_t tokens = divide_up(call.tokens * call.slots, most_of(call.experts, 1));
    return tokens <= (few_tiles ? TILE : FEW_TOKENS) ? STREAMED : SELDOM;
}

static size_t scratch_for(const opdock_job *job) {
    const struct impl_data *impl = job->data;
    struct product product;
    plan_product(&product, job);
    const struct blocks blocks = impl->blocks(&product);
    return product_scratch(&product, &blocks);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const struct impl_data *impl = job->data;
    struct product product;
    const char *refusal = plan_product(&product, job);
    if (!refusal && impl->refusal)
        refusal = impl->refusal(&product);
    *scratch_bytes = !refusal && product.call.ids && product.call.out->count ? scratch_for(job) : 0;
    return refusal;
}

static opdock_status run_kernel(const opdock_job *job, bool shrunk, const void *user) {
    const struct impl_data *impl = job->data;
    struct product product;
    (void)shrunk, (void)user;
    plan_product(&product, job);
    const struct blocks blocks = impl->blocks(&product);
    return launch_product(&product, &blocks);
}

static opdock_status run(const opdock_job *job) {
    return run_within_limits(job, scratch_for, run_kernel, NULL);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    const struct impl_data *impl = job->data;
    struct product product;
    plan_product(&product, job);
    const struct blocks blocks = impl->blocks(&product);
    snprintf(text, capacity, "%d work-items take %d token%s by %d rows; %s",
             blocks.variant.group_size, blocks.tokens, blocks.tokens == 1 ? "" : "s",
             blocks.columns * SIDES,
             product.typed ? "compiled for these dtypes" : "dtypes are arguments");
}

#define LINEAR_IMPL(impl_name)                                                                     \
    .size = sizeof(opdock_impl), .name = (impl_name), .op = "linear", .kind = "xpu",               \
    .accepts = accepts, .run = run, .describe = describe,                                          \
    .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES, .format = &planes_format

static const struct impl_data streamed_data = {streamed_refusal, streamed_blocks};
static const struct impl_data tiled_data = {NULL, tiled_blocks};
static const opdock_impl streamed = {LINEAR_IMPL("streamed"), .data = &streamed_data,
                                     .priority = streamed_priority};
static const opdock_impl tiled = {LINEAR_IMPL("tiled"), .data = &tiled_data,
                                  .fixed_priority = TILED};

const opdock_impl *const linear_impls[] = {&streamed, &tiled, NULL};
