/* cuda/wide: which calls it takes, and how it cuts them. See wide.cu. */
#include "launch.h"
#include "loaded.h"

#include <opdock/sdk/number.h>

#include <inttypes.h>
#include <stdio.h>

enum { X_CHUNK_BYTES = WIDE_TOKENS * CHUNK_DEPTH * 2, LEAST_SLOTS = 2 };

struct wide_plan {
    struct skinny_plan product;
    struct arrange_args arrange;
};

/* Returns false if a part of K would be empty, or the ring does not fit. */
static bool cut_call(struct skinny_plan *plan, const opdock_job *job, int32_t tiles,
                     int32_t parts_log2) {
    struct skinny_cut *cut = &plan->args.cut;
    struct skinny_memory *memory = &plan->args.memory;
    const struct planes *weight = plan->args.weights;
    plan->kernel = wide_kernel(weight->coding, plan->type, tiles);
    const int64_t stages = divide_up(weight->chunks, plan->kernel.chunks);
    cut_bands(plan, divide_up(weight->rows, SKINNY_WARPS * plan->kernel.tiles * TILE_ROWS >>
                                                plan->args.gate_log2));
    cut->parts_log2 = parts_log2;
    cut->row_warps_log2 = SKINNY_WARPS_LOG2;
    cut->rounds = 1;
    cut->stages = (int32_t)divide_up(stages, 1 << parts_log2);
    lay_out_slot(plan);
    const int64_t stage = memory->slot_bytes + plan->kernel.chunks * X_CHUNK_BYTES;
    memory->slots = (int32_t)least_of(
        (block_shared_limit(job) - WIDE_ALIGNMENT - BARRIERS_BYTES) / stage, MAX_SLOTS);
    memory->x_start = memory->slots * memory->slot_bytes;
    memory->barriers_start =
        (int32_t)most_of(memory->slots * stage + WIDE_ALIGNMENT,
                         (int64_t)WIDE_TOKENS * memory->sums_pitch * (int64_t)sizeof(float));
    plan->grid = (struct grid){(int64_t)cut->bands * cut->passes << parts_log2,
                               plan->kernel.threads, memory->barriers_start + BARRIERS_BYTES};
    return ((1 << parts_log2) - 1) * (int64_t)cut->stages < stages &&
           memory->slots >= LEAST_SLOTS && plan->grid.blocks <= INT32_MAX;
}

/* In quarters of a stage. A block's start and end count for some, more so with two tiles and in a
 * cluster. With one tile, twice as much of x is loaded. */
static int64_t time_of(const struct skinny_plan *plan, const opdock_job *job) {
    const struct skinny_cut *cut = &plan->args.cut;
    const int64_t waves =
        divide_up(plan->grid.blocks, usable_multiprocessors(job, cut->parts_log2));
    return waves * ((int64_t)cut->stages * (plan->kernel.tiles == 1 ? 9 : 8) / 2 + 12 +
                    (int64_t)plan->kernel.tiles * (cut->parts_log2 ? 14 : 8));
}

static const char *choose_cut(struct skinny_plan *best, const opdock_job *job) {
    const int64_t wanted = job->flags[FLAG_DEPTH_PARTS];
    struct skinny_plan plan = *best;
    int64_t least = INT64_MAX;
    for (int32_t parts = 0; parts <= MAX_PARTS_LOG2 && (!wanted || 1 << parts <= wanted); parts++)
        for (int32_t tiles = 1; tiles <= 2; tiles++)
            if (cut_call(&plan, job, tiles, parts) &&
                (time_of(&plan, job) < least || (wanted && parts > best->args.cut.parts_log2))) {
                least = time_of(&plan, job);
                *best = plan;
            }
    return least == INT64_MAX ? "it needs too many blocks, or too much shared memory" : NULL;
}

/* The output must not be empty. */
static const char *make_plan(const opdock_job *job, struct wide_plan *plan) {
    const opdock_linear_call call = opdock_linear_of(job);
    struct skinny_plan *product = &plan->product;
    const char *refusal = read_product(&call, product);
    if (refusal)
        return refusal;
    if (call.norm_weight || call.experts > MAX_GROUPED_EXPERTS)
        return "it takes no norm, and at most 8,191 experts";
    const int64_t row_pieces = product->args.weights->chunks * CHUNK_DEPTH / 8;
    plan->arrange = (struct arrange_args){.x = product->args.x,
                                          .pieces = call.x->count / call.depth * row_pieces,
                                          .depth = (int32_t)call.depth,
                                          .row_pieces = (int32_t)row_pieces};
    product->args.x.row_stride = 16 * row_pieces;
    cut_tokens(&call, product, WIDE_TOKENS);
    return choose_cut(product, job);
}

static const char *available(const opdock_job *job) {
    const char *refusal = kernels_available(job);
    return refusal || loaded_code_of(job)->is_sm_90a ? refusal : "it needs machine code for sm_90a";
}

/* With few tokens to a weight it is the next best to skinny, as it rounds any number of them.
 * Without ids, a library is faster on dense weights, and on unpacked ones where unpacking counts
 * for little. */
static int32_t priority(const opdock_job *job) {
    enum { FEW_TOKENS = 32, MANY_TOKENS = 1024 };
    const opdock_linear_call call = opdock_linear_of(job);
    const bool dense = opdock_is_float(opdock_weight_of(call.weight).encoding.value);
    if (!call.ids && (dense || call.tokens > MANY_TOKENS))
        return OPDOCK_STEPS_PRIORITY - 5;
    return SKINNY_PRIORITY + (call.tokens * call.slots > FEW_TOKENS * call.experts ? 5 : -5);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct wide_plan plan = {0};
    const char *refusal = job->args[OPDOCK_LINEAR_OUT].count ? make_plan(job, &plan) : NULL;
    *scratch_bytes =
        (size_t)(groups_scratch_bytes(&plan.product.grouping) + 16 * plan.arrange.pieces);
    return refusal;
}

static opdock_status run(const opdock_job *job) {
    struct wide_plan plan;
    struct skinny_plan *product = &plan.product;
    const char *refusal = make_plan(job, &plan);
    if (refusal)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", refusal);
    product->args.x.first = plan.arrange.to =
        (char *)job->scratch + groups_scratch_bytes(&product->grouping);
    const struct grid grid = {divide_up(plan.arrange.pieces, SKINNY_THREADS), SKINNY_THREADS, 0};
    opdock_status status = group_tokens(job, product);
    if (status == OPDOCK_OK)
        status = start_kernel(job, arrange_kernel(product->type), &plan.arrange, grid);
    return status == OPDOCK_OK ? start_clusters(job, product->kernel.function, &product->args,
                                                product->grid, 1 << product->args.cut.parts_log2)
                               : status;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct wide_plan plan;
    const struct skinny_args *args = &plan.product.args;
    if (!job->args[OPDOCK_LINEAR_OUT].count || make_plan(job, &plan))
        snprintf(text, capacity, "no elements");
    else
        snprintf(
            text, capacity,
            "%" PRId64
            " blocks of %d tokens by %d rows; K among %d blocks; %d stages through a ring of %d",
            plan.product.grid.blocks, args->cut.pass_tokens,
            SKINNY_WARPS * TILE_ROWS * plan.product.kernel.tiles, 1 << args->cut.parts_log2,
            args->cut.stages, args->memory.slots);
}

const opdock_impl wide_impl = {.size = sizeof wide_impl,
                               .name = "wide",
                               .op = "linear",
                               .kind = "cuda",
                               .available = available,
                               .priority = priority,
                               .accepts = accepts,
                               .run = run,
                               .describe = describe,
                               .format = &fragments_format};
