/* Chooses a decoding kernel, and how its blocks and warps share a call, and launches it. */
#include "decode.h"
#include "launch.h"
#include "loaded.h"

static int64_t clamped(int64_t value, int64_t least, int64_t most) {
    return most_of(least, least_of(value, most));
}

/* Whether each key's K and V are read as they lie, in aligned chunks. */
static bool copies_lines(const struct attention_args *args) {
    const bool stored_as_multiplied =
        args->plan.k_type == args->product_type && args->plan.v_type == args->product_type;
    return (stored_as_multiplied || args->fp8_tiles) && args->aligned_k && args->aligned_v &&
           !args->v_transposed;
}

/* And in whole chunks, and in evenly spaced runs of 16 keys. */
static bool copies_runs(const struct attention_args *args) {
    const opdock_attention_plan *plan = &args->plan;
    return copies_lines(args) && plan->depth % 8 == 0 && plan->value_depth % 8 == 0 &&
           plan->page_size % CLUSTER_KEYS == 0;
}

/* ---- decode_cluster.cu ---- */

static bool cluster_kernel_takes(const struct attention_args *args) {
    return copies_runs(args) && args->aligned_q && !args->plan.ragged &&
           args->mask_type != OPDOCK_F64;
}

/* Returns how many blocks share a unit. A large cluster must find room within one group of SMs, so
 * those are not planned on all of them. */
static int64_t cluster_blocks(const opdock_job *job, int64_t units, int64_t keys) {
    enum { LEAST_BLOCK_KEYS = CLUSTER_MAX_WARPS * CLUSTER_KEYS };
    const int64_t multiprocessors = opdock_cuda_of(job)->multiprocessors;
    const int64_t most = loaded_code_of(job)->architecture >= 90 ? CLUSTER_MAX_BLOCKS : 1;
    int64_t blocks = 1;
    while (blocks < most && keys > blocks * LEAST_BLOCK_KEYS &&
           2 * blocks * units <= (blocks > 1 ? multiprocessors * 3 / 4 : multiprocessors))
        blocks *= 2;
    return blocks;
}

/* Returns false if the call is not for this kernel. */
static bool plan_clusters(struct pass *pass) {
    const opdock_attention_plan *plan = &pass->args.plan;
    struct attention_kernel *kernel = &pass->kernel;
    *kernel = decode_cluster_kernel_for(&pass->args);
    const int64_t strips = divide_up(plan->group * plan->queries, CLUSTER_ROWS);
    const int64_t units = plan->batches * plan->key_heads * strips;
    const int64_t keys = reached_keys(pass, plan->queries);
    const int64_t blocks = cluster_blocks(pass->job, units, keys);
    /* A cache with lengths is seldom full, and this kernel gains most where it is short. In a model
     * it also wins on longer ones than it does alone, as the next product prefetches beside it. */
    const int64_t most_keys = pass->job->flags[FLAG_CLUSTER_KEYS] * (plan->kv_len.arg ? 4 : 1);
    if (!cluster_kernel_takes(&pass->args) || units > opdock_cuda_of(pass->job)->multiprocessors ||
        keys * strips > blocks * most_keys)
        return false;
    const int32_t warps =
        (int32_t)clamped(divide_up(keys, blocks * CLUSTER_KEYS), 1, CLUSTER_MAX_WARPS);
    kernel->threads *= warps;
    /* With over a quarter each, no two blocks join one of a product on its multiprocessor. */
    kernel->shared_bytes = (int32_t)most_of((int64_t)kernel->shared_bytes * warps,
                                            opdock_cuda_of(pass->job)->shared_bytes / 4);
    set_cut(pass,
            (opdock_attention_cut){.blocks = strips, .parts = blocks, .groups = units * blocks});
    return true;
}

/* ---- decode.cu ---- */

enum { LEAST_PART_TILES = 4, LONG_PART_TILES = 16 };

static bool is_plain(const struct attention_args *args) {
    return copies_runs(args) && !args->mask && !args->capped && args->early_scale == 1 &&
           args->plan.k_type != OPDOCK_F8E5M2;
}

/* Lengths are balanced where one head could hold up the rest. */
static bool is_worth_balancing(const opdock_attention_plan *plan, int64_t tiles) {
    enum { LEAST_TILES = 32, MOST_ENTRIES = 1024 };
    return (plan->kv_len.arg || plan->ragged) && plan->batches > 1 &&
           plan->batches <= MOST_ENTRIES && tiles >= LEAST_TILES;
}

/* `wanted` blocks fill the GPU. Returns how many blocks' partial results need room. */
static int64_t plan_parts(struct pass *pass, struct decode_args *decode, int64_t tiles,
                          int64_t wanted) {
    const opdock_attention_plan *plan = &pass->args.plan;
    opdock_attention_cut *cut = &pass->args.cut;
    const int64_t needed = most_of(divide_up(tiles, decode->most_part_tiles), 1);
    if (!is_worth_balancing(plan, tiles) || wanted < 2 * plan->key_heads) {
        cut->parts = most_of(needed, least_of(wanted / decode->units, tiles / LEAST_PART_TILES));
        cut->groups = decode->units * cut->parts;
        return cut->parts > 1 ? cut->groups : 0;
    }
    /* A short entry then need not weigh the batch, where that would cost it most. */
    decode->least_part_tiles = decode->units >= wanted ? LONG_PART_TILES : LEAST_PART_TILES;
    /* The excess covers the rounding of floats. An entry that is split has blocks already. */
    decode->wanted_parts = (float)wanted + 0.25F;
    decode->spare_blocks = (int32_t)(wanted - plan->key_heads + decode->units * (needed - 1));
    decode->splits = reserve_scratch(pass, decode->spare_blocks * (int64_t)sizeof *decode->splits);
    cut->parts =
        most_of(needed, least_of(wanted / plan->key_heads, tiles / decode->least_part_tiles));
    cut->groups = decode->units + decode->spare_blocks;
    return 2L * decode->spare_blocks;
}

static struct decode_args plan_blocks(struct pass *pass) {
    /* A long head gets several warps even on a full GPU, so that it does not finish long after the
     * others. */
    enum { WARP_TILES = 8, CROWD = 7 };
    const opdock_job *job = pass->job;
    const opdock_attention_plan *plan = &pass->args.plan;
    struct attention_kernel *kernel = &pass->kernel;
    *kernel = decode_kernel_for(&pass->args, is_plain(&pass->args));
    const int64_t queries = least_of(plan->queries, pass->args.most_queries);
    const int64_t strips = divide_up(plan->group * queries, DECODE_ROWS);
    const int64_t units = plan->batches * plan->key_heads * strips;
    const int64_t tiles = divide_up(reached_keys(pass, queries), DECODE_KEYS);
    const int64_t multiprocessors = opdock_cuda_of(job)->multiprocessors;
    /* Other copies need some of that memory as L1. */
    const int64_t room = block_shared_limit(job) * (copies_lines(&pass->args) ? 4 : 3) / 4;
    const int64_t sm_warps = clamped(
        least_of(room, job->flags[FLAG_DECODE_BYTES]) / kernel->shared_bytes, 1, DECODE_MAX_WARPS);
    const int64_t filling = least_of(sm_warps * multiprocessors / units, tiles);
    /* Where there are enough blocks to even out, small ones waste less on short entries. */
    const bool crowded = is_worth_balancing(plan, tiles) && units >= CROWD * multiprocessors;
    const int64_t chosen = crowded ? 2 : most_of(filling, tiles / WARP_TILES);
    const int64_t asked = job->flags[FLAG_DECODE_WARPS];
    const int64_t warps = clamped(asked ? asked : chosen, 1, sm_warps);
    struct decode_args decode = {.units = (int32_t)units,
                                 .unit_rows = (int32_t)least_of(plan->group * queries, DECODE_ROWS),
                                 .warp_bytes = kernel->shared_bytes,
                                 .most_part_tiles =
                                     (int32_t)(warps * max_summed_keys(&pass->args) / DECODE_KEYS)};
    pass->args.cut.blocks = strips;
    const int64_t wave = sm_warps / warps * multiprocessors;
    const int64_t slots = plan_parts(pass, &decode, tiles, wave);
    if (!plan->ragged)
        decode.early_blocks = (uint32_t)(decode.spare_blocks ? least_of(wave, units) : wave);
    set_cut(pass, pass->args.cut);
    pass->args.partials = reserve_scratch(pass, slots * decode.unit_rows *
                                                    decode_partial_bytes(kernel->slice_features));
    kernel->threads *= (int32_t)warps;
    kernel->shared_bytes *= (int32_t)warps;
    return decode;
}

opdock_status decode_pass(struct pass *pass) {
    if (plan_clusters(pass))
        return pass->launches ? start_clusters(pass->job, pass->kernel.function, &pass->args,
                                               grid_of(pass), (int32_t)pass->args.cut.parts)
                              : OPDOCK_OK;
    struct decode_args decode = plan_blocks(pass);
    opdock_status status = prepare_pass(pass, pass->args.plan.group, NULL);
    if (status != OPDOCK_OK || !pass->launches)
        return status;
    decode.base = pass->args;
    status = start_kernel(pass->job, pass->kernel.function, &decode, grid_of(pass));
    if (status != OPDOCK_OK || !pass->args.partials)
        return status;
    return start_kernel(pass->job, decode_join_kernel(pass->kernel.slice_features), &decode,
                        (struct grid){decode.spare_blocks ? decode.spare_blocks : decode.units,
                                      32L * decode.unit_rows, 0});
}
