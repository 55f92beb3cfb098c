/* The attention implementations: priorities, tiling and launches. "general" takes any call. */
#include "launch.h"

#include <inttypes.h>
#include <stdio.h>

struct launcher {
    kernel_selector *kernel_for;
    const char *(*refusal)(const struct attention_args *args); /* NULL if it takes every call */
    int32_t priority, decoding_priority;
    opdock_status (*launch)(const opdock_job *job, const struct attention_args *args,
                            const struct attention_kernel *kernel);
    /* Optional: the scratch that the kernel needs when there are no partial results. */
    size_t (*extra_scratch)(const opdock_job *job, const struct attention_args *args);
    bool one_head_per_block; /* rather than all query heads of a key head */
    bool compensated;        /* the sums stay accurate over any number of keys */
};

static opdock_status launch_default(const opdock_job *job, const struct attention_args *args,
                                    const struct attention_kernel *kernel) {
    return start_kernel(job, kernel->function, args,
                        (struct grid){least_of(args->cut.groups, INT32_MAX), kernel->threads,
                                      kernel->shared_bytes});
}

static const struct launcher launcher_hopper = {.kernel_for = hopper_kernel_for,
                                                .refusal = hopper_refusal,
                                                .priority = 60,
                                                .decoding_priority = 40,
                                                .launch = launch_hopper,
                                                .extra_scratch = hopper_scratch_bytes,
                                                .one_head_per_block = true};
static const struct launcher launcher_mma = {.kernel_for = mma_kernel_for,
                                             .refusal = tensor_cores_refusal,
                                             .priority = 50,
                                             .decoding_priority = 30,
                                             .launch = launch_default};
static const struct launcher launcher_decode = {.kernel_for = decode_kernel_for,
                                                .refusal = tensor_cores_refusal,
                                                .priority = 20,
                                                .decoding_priority = 60,
                                                .launch = launch_default};
static const struct launcher launcher_general = {
    .kernel_for = general_kernel_for, .launch = launch_default, .compensated = true};

/* Tensor cores truncate as they accumulate. Over this many keys, the error is about a quarter of
 * the dtype's epsilon. */
static int64_t max_part_keys(opdock_type type) {
    return type == OPDOCK_F16 ? 1 << 17 : 1 << 20;
}

/* Selects the kernel, and fills in `cut` and `partials`. The launcher must have accepted the call,
 * and the output must not be empty. */
static struct attention_kernel choose_tiling(const opdock_job *job, struct attention_args *args) {
    const struct launcher *launcher = job->data;
    const opdock_cuda *device = opdock_cuda_of(job);
    const struct attention_kernel kernel = launcher->kernel_for(args, job);
    const int64_t blocks_per_sm = least_of(
        kernel.blocks_per_sm, device->shared_bytes / (kernel.shared_bytes + BLOCK_RESERVED_BYTES));
    opdock_attention_plan plan = args->plan;
    if (launcher->one_head_per_block) {
        plan.key_heads *= plan.group;
        plan.group = 1;
    }
    args->cut = opdock_cut_attention(&plan, kernel.block_rows, kernel.slice_features,
                                     kernel.tile_keys, blocks_per_sm * device->multiprocessors);
    if (!launcher->compensated && args->cut.part_keys > max_part_keys(plan.type))
        args->cut = opdock_cut_attention(
            &plan, kernel.block_rows, kernel.slice_features, kernel.tile_keys,
            args->cut.groups / args->cut.parts * divide_up(plan.keys, max_part_keys(plan.type)));
    args->partials = args->cut.partial_numbers ? job->scratch : NULL;
    return kernel;
}

/* A call with few rows ranks as decoding: it fills the GPU only if its keys are split finely. */
static int32_t priority(const opdock_job *job) {
    enum { FEW_ROWS = 1024 };
    const struct launcher *launcher = job->data;
    const opdock_attention_plan plan = opdock_plan_attention(job);
    const int64_t rows = plan.batches * plan.key_heads * plan.group * plan.queries;
    return plan.queries <= DECODE_ROWS || rows <= FEW_ROWS ? launcher->decoding_priority
                                                           : launcher->priority;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const struct launcher *launcher = job->data;
    struct attention_args args = kernel_args_of(job);
    if (!args.plan.out.arg->count)
        return NULL;
    const char *refusal = launcher->refusal ? launcher->refusal(&args) : NULL;
    if (refusal)
        return refusal;
    if (choose_tiling(job, &args).shared_bytes > block_shared_limit(job))
        return "its tiles do not fit in shared memory";
    *scratch_bytes = (size_t)args.cut.partial_numbers *
                     (args.plan.type == OPDOCK_F64 ? sizeof(double) : sizeof(float));
    if (launcher->extra_scratch && !*scratch_bytes)
        *scratch_bytes = launcher->extra_scratch(job, &args);
    return NULL;
}

static opdock_status run(const opdock_job *job) {
    const struct launcher *launcher = job->data;
    struct attention_args args = kernel_args_of(job);
    const struct attention_kernel kernel = choose_tiling(job, &args);
    const opdock_status status = launcher->launch(job, &args, &kernel);
    if (status != OPDOCK_OK || !args.partials)
        return status;
    return start_kernel(
        job, join_kernel(args.plan.type), &args,
        (struct grid){divide_up(args.plan.out.arg->count, JOIN_THREADS), JOIN_THREADS, 0});
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct attention_args args = kernel_args_of(job);
    if (!args.plan.out.arg->count) {
        snprintf(text, capacity, "no elements");
        return;
    }
    const struct attention_kernel kernel = choose_tiling(job, &args);
    snprintf(text, capacity, "tiles of %d rows by %d keys; parts of the keys: %" PRId64,
             kernel.block_rows, kernel.tile_keys, args.cut.parts);
}

#define IMPL(impl_name, is_available)                                                              \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .revision = 1, .name = #impl_name, .op = "attention",         \
        .kind = "cuda", .data = &launcher_##impl_name, .available = (is_available),                \
        .priority = priority, .accepts = accepts, .run = run, .describe = describe                 \
    }

const opdock_impl *const attention_impls[] = {
    IMPL(hopper, hopper_available), IMPL(mma, kernels_available), IMPL(decode, kernels_available),
    IMPL(general, kernels_available), NULL};
