/* The host's side of the linear kernels. */
#ifndef OPDOCK_XPU_LINEAR_LAUNCH_H
#define OPDOCK_XPU_LINEAR_LAUNCH_H

#include "kernel_args.h"
#include "weights/format.h"

#include <opdock/sdk/linear.h>

/* A call, as both kernels see it. */
struct product {
    const opdock_job *job;
    opdock_linear_call call;
    struct linear_args args; /* but for the tokens and the blocks */
    int64_t tokens;          /* with ids, times their slots */
    bool wide;               /* it computes in f64 */
    bool aligned;            /* x, the norm's weight and the weight are */
    bool typed;              /* it gets a kernel that is compiled for its dtypes */
};

/* On average, and rounded up. */
static inline int64_t tokens_per_matrix(const struct product *product) {
    return divide_up(product->tokens, most_of(product->call.experts, 1));
}

/* A kernel's variant, and the block that one of its work-groups takes. */
struct blocks {
    struct variant variant;
    int32_t tokens, columns;
};

/* ---- product.c ---- */

/* Returns NULL, or why neither kernel can run the call. */
const char *plan_product(struct product *product, const opdock_job *job);
/* Fills in the settings of read.cl, and leaves the work-group size 0. */
struct variant product_variant(const struct product *product, const struct kernel_def *def);
/* A kernel_def's `generate`: adds the sources that precede both kernels' own. */
const char *add_linear_sources(opdock_text *source, const struct variant *variant,
                               const opdock_job *job);
/* For the order of the tokens, if they must be grouped by their ids. */
size_t product_scratch(const struct product *product, const struct blocks *blocks);
opdock_status launch_product(const struct product *product, const struct blocks *blocks);

/* ---- streamed.c and tiled.c ---- */

const char *streamed_refusal(const struct product *product);
struct blocks streamed_blocks(const struct product *product);
struct blocks tiled_blocks(const struct product *product);

#endif
