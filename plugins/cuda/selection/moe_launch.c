/* The implementations of moe_route: "warp" in registers and "block" in memory. See moe.cu. */
#include "launch.h"

#include <stdio.h>

enum { WARPS = WARP_THREADS / WARP };

static struct matrix matrix_of(const opdock_arg *arg) {
    if (!arg)
        return (struct matrix){0};
    const int64_t size = opdock_type_size(arg->type);
    const int32_t last = arg->ndim - 1;
    return (struct matrix){arg->first, last && arg->shape[0] > 1 ? arg->strides[0] * size : 0,
                           arg->shape[last] > 1 ? arg->strides[last] * size : 0, arg->type};
}

static struct moe_args kernel_args_of(const opdock_job *job) {
    const opdock_routing plan = opdock_plan_routing(job);
    return (struct moe_args){.logits = matrix_of(plan.logits),
                             .bias = matrix_of(plan.bias),
                             .weights = matrix_of(plan.weights),
                             .ids = matrix_of(plan.ids),
                             .tokens = plan.tokens,
                             .experts = plan.experts,
                             .k = plan.k,
                             .groups = plan.groups,
                             .top_groups = plan.top_groups,
                             .group_size = plan.group_size,
                             .sigmoid = plan.sigmoid,
                             .renormalize = plan.renormalize,
                             .scale = plan.scale};
}

/* Sets the lanes per group and per token. Returns the experts per lane, or 0 if a warp cannot hold
 * a token's experts. */
static int assign_lanes(const opdock_job *job, struct moe_args *args) {
    for (int per_lane = lane_elements_for(job, args->tokens, args->experts);
         per_lane <= MAX_LANE_ELEMENTS; per_lane *= 2) {
        args->group_lanes_log2 = (uint32_t)opdock_ceil_log2(divide_up(args->group_size, per_lane));
        args->lanes_log2 = args->group_lanes_log2 + (uint32_t)opdock_ceil_log2(args->groups);
        if (args->lanes_log2 <= WARP_LOG2)
            return per_lane;
    }
    return 0;
}

static struct grid register_grid(const struct moe_args *args) {
    return (struct grid){divide_up(args->tokens, WARP_THREADS >> args->lanes_log2), WARP_THREADS,
                         0};
}

static const char *accepts_registers(const opdock_job *job, size_t *scratch_bytes) {
    struct moe_args args = kernel_args_of(job);
    *scratch_bytes = 0;
    if (!assign_lanes(job, &args))
        return "a token's experts and groups do not fit in a warp's registers";
    return register_grid(&args).blocks > INT32_MAX ? "there are more tokens than a grid holds"
                                                   : NULL;
}

static opdock_status run_registers(const opdock_job *job) {
    struct moe_args args = kernel_args_of(job);
    const void *kernel = moe_register_kernel(assign_lanes(job, &args));
    return start_kernel(job, kernel, &args, register_grid(&args));
}

static void describe_registers(const opdock_job *job, char *text, size_t capacity) {
    struct moe_args args = kernel_args_of(job);
    const int per_lane = assign_lanes(job, &args);
    snprintf(text, capacity, "lanes to a token: %d; experts to a lane: %d", 1 << args.lanes_log2,
             per_lane);
}

static struct grid memory_grid(const opdock_job *job, const struct moe_args *args,
                               size_t *scratch_bytes) {
    const int64_t bytes = (2 * (int64_t)args->experts + args->groups) * 4 * WARPS;
    const bool fits = bytes <= block_shared_limit(job);
    const int64_t blocks = least_of(divide_up(args->tokens, WARPS),
                                    fits ? INT32_MAX : opdock_cuda_of(job)->multiprocessors);
    *scratch_bytes = fits ? 0 : (size_t)(bytes * blocks);
    return (struct grid){blocks, WARP_THREADS, fits ? bytes : 0};
}

static const char *accepts_memory(const opdock_job *job, size_t *scratch_bytes) {
    const struct moe_args args = kernel_args_of(job);
    memory_grid(job, &args, scratch_bytes);
    return NULL;
}

static opdock_status run_memory(const opdock_job *job) {
    struct moe_args args = kernel_args_of(job);
    size_t scratch_bytes = 0;
    const struct grid grid = memory_grid(job, &args, &scratch_bytes);
    args.spill = scratch_bytes ? job->scratch : NULL;
    return start_kernel(job, moe_memory_kernel(), &args, grid);
}

static int32_t priority(const opdock_job *job) {
    return *(const int32_t *)job->data;
}

const opdock_impl moe_warp = {.size = sizeof moe_warp,
                              .name = "warp",
                              .op = "moe_route",
                              .kind = "cuda",
                              .data = &(const int32_t){60},
                              .available = kernels_available,
                              .priority = priority,
                              .accepts = accepts_registers,
                              .run = run_registers,
                              .describe = describe_registers};
const opdock_impl moe_block = {.size = sizeof moe_block,
                               .name = "block",
                               .op = "moe_route",
                               .kind = "cuda",
                               .data = &(const int32_t){10},
                               .available = kernels_available,
                               .priority = priority,
                               .accepts = accepts_memory,
                               .run = run_memory};
