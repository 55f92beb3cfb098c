/* The steps that the attention kernels' launches share. */
#include "launch.h"

void *reserve_scratch(struct pass *pass, int64_t bytes) {
    char *start = pass->launches ? (char *)pass->job->scratch + pass->scratch_bytes : NULL;
    pass->scratch_bytes += (size_t)round_up(bytes, 16);
    return bytes ? start : NULL;
}

int64_t reached_keys(const struct pass *pass, int64_t queries) {
    const opdock_attention_plan *plan = &pass->args.plan;
    return plan->window ? least_of(plan->keys, plan->window + queries + pass->kernel.tile_keys)
                        : plan->keys;
}

/* Tensor cores truncate as they accumulate. Over this many keys, the error is about a quarter of
 * the dtype's epsilon. Decoding multiplies V of fp8 in f16. */
int64_t max_summed_keys(const struct attention_args *args) {
    return args->product_type == OPDOCK_F16 || args->fp8_tiles ? 1 << 17 : 1 << 20;
}

void set_cut(struct pass *pass, opdock_attention_cut cut) {
    pass->args.cut = cut;
    pass->args.by_blocks = divisor_of(cut.blocks);
    pass->args.by_parts = divisor_of(cut.parts);
}

void cut_pass(struct pass *pass, struct cut_options options) {
    const opdock_cuda *device = opdock_cuda_of(pass->job);
    const struct attention_kernel *kernel = &pass->kernel;
    struct attention_args *args = &pass->args;
    const int64_t blocks_per_sm =
        least_of(kernel->blocks_per_sm,
                 device->shared_bytes / (kernel->shared_bytes + BLOCK_RESERVED_BYTES));
    opdock_attention_plan plan = args->plan;
    if (options.one_head_per_block) {
        plan.key_heads *= plan.group;
        plan.group = 1;
    }
    plan.keys = reached_keys(pass, kernel->block_rows);
    plan.batches = plan.ragged ? 1 : plan.batches;
    opdock_attention_cut cut =
        opdock_cut_attention(&plan, kernel->block_rows, kernel->slice_features, kernel->tile_keys,
                             options.unsplit ? 1 : blocks_per_sm * device->multiprocessors);
    if (!options.compensated && cut.part_keys > max_summed_keys(args))
        cut = opdock_cut_attention(
            &plan, kernel->block_rows, kernel->slice_features, kernel->tile_keys,
            cut.groups / cut.parts * divide_up(plan.keys, max_summed_keys(args)));
    if (plan.ragged) { /* each entry may end in a block that is not full */
        const int64_t entries =
            least_of(args->plan.batches, plan.queries / most_of(args->least_queries, 1));
        cut.blocks += most_of(entries - 1, 0);
        cut.groups = plan.key_heads * cut.blocks * cut.slices * cut.parts;
    }
    set_cut(pass, cut);
    args->partials = reserve_scratch(pass, cut.partial_numbers * (needs_f64(&plan) ? 8 : 4));
}

opdock_status prepare_pass(struct pass *pass, int64_t group, uint32_t *counter) {
    enum { MOST_BLOCKS = 1 << 16 };
    const opdock_attention_plan *plan = &pass->args.plan;
    const opdock_heads *mask = &plan->mask;
    const int64_t heads = plan->key_heads * plan->group / group;
    const double visits = (double)(plan->batches * heads) * (double)pass->args.cut.blocks *
                          (double)reached_keys(pass, pass->kernel.block_rows);
    struct prepare_args prepare = {.heads = mask->head ? heads : 1,
                                   .blocks = mask->row ? pass->args.cut.blocks : 1,
                                   .tiles = divide_up(plan->keys, pass->kernel.tile_keys),
                                   .group = group,
                                   .block_rows = pass->kernel.block_rows,
                                   .tile_keys = pass->kernel.tile_keys};
    prepare.counter = counter;
    if (mask->arg && visits >= (double)pass->job->flags[FLAG_SCAN_KEYS]) {
        const int64_t head_cells = prepare.blocks * prepare.tiles;
        prepare.cells = (mask->batch ? plan->batches : 1) * prepare.heads * head_cells;
        pass->args.summary = (struct mask_summary){
            reserve_scratch(pass, prepare.cells), mask->batch ? prepare.heads * head_cells : 0,
            mask->head ? head_cells : 0, mask->row ? prepare.tiles : 0};
    }
    if (!pass->launches || (!prepare.cells && !counter))
        return OPDOCK_OK;
    prepare.base = pass->args;
    const int64_t queries =
        mask->row ? least_of(divide_up(prepare.block_rows, group), plan->queries) : 1;
    const int64_t threads =
        least_of(round_up(queries * PREPARE_KEYS / PREPARE_LOADS, 32), PREPARE_THREADS);
    return start_kernel(
        pass->job, prepare_kernel(pass->args.mask_type), &prepare,
        (struct grid){least_of(most_of(prepare.cells, 1), MOST_BLOCKS), threads, 0});
}

opdock_status join_pass(const struct pass *pass) {
    const opdock_attention_plan *plan = &pass->args.plan;
    if (!pass->args.partials)
        return OPDOCK_OK;
    const int64_t rows =
        (plan->ragged ? 1 : plan->batches) * plan->key_heads * plan->group * plan->queries;
    const struct attention_kernel kernel = join_kernel(&pass->args);
    const int64_t warps = rows * divide_up(most_of(plan->value_depth, 1), kernel.slice_features);
    return start_kernel(pass->job, kernel.function, &pass->args,
                        (struct grid){divide_up(32 * warps, kernel.threads), kernel.threads, 0});
}

opdock_status plain_pass(struct pass *pass, kernel_selector *kernel_for,
                         struct cut_options options) {
    pass->kernel = kernel_for(&pass->args, pass->job);
    cut_pass(pass, options);
    opdock_status status = prepare_pass(pass, pass->args.plan.group, NULL);
    if (status != OPDOCK_OK || !pass->launches)
        return status;
    status = start_kernel(pass->job, pass->kernel.function, &pass->args, grid_of(pass));
    return status == OPDOCK_OK ? join_pass(pass) : status;
}
