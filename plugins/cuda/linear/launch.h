/* The host's side of linear's implementations. */
#ifndef OPDOCK_CUDA_LINEAR_LAUNCH_H
#define OPDOCK_CUDA_LINEAR_LAUNCH_H

#include "experts/groups.h"
#include "kernel_args.h"

extern const opdock_impl skinny_impl, skinny_qkv_impl, wide_impl, dense_impl, general_impl;

enum { SKINNY_PRIORITY = 60, MAX_PARTS_LOG2 = 3 };

/* For skinny or wide. */
struct skinny_plan {
    struct skinny_args args;
    opdock_type type; /* that it multiplies in */
    struct skinny_kernel kernel;
    struct grid grid;
    struct group_args grouping; /* zeros without ids */
};

static inline bool rounds_x(const struct skinny_args *args) {
    return args->normalises || args->x.type == OPDOCK_F32;
}

/* ---- product.c ---- */

/* Starts a plan. Returns NULL, or why neither kernel takes the call. */
const char *read_product(const opdock_linear_call *call, struct skinny_plan *plan);
/* Whether the other weight's rows can follow the first one's in a launch. */
bool is_laid_out_alike(const opdock_arg *first, const opdock_arg *other);
/* Adds the later of such weights to a plan of the first, which has the rows of all. */
void read_seams(const opdock_arg *const *weights, int count, struct skinny_args *args);
/* Cuts the tokens into passes of at most so many. */
void cut_tokens(const opdock_linear_call *call, struct skinny_plan *plan, int32_t most);
/* With ids, queues what the passes need. That takes the start of the scratch. */
opdock_status group_tokens(const opdock_job *job, struct skinny_plan *plan);

/* ---- skinny_launch.c ---- */

/* Returns NULL, or why it cannot take the call. The output must not be empty. */
const char *plan_skinny(const opdock_job *job, opdock_linear_call call, struct skinny_plan *plan);
opdock_status start_skinny(const opdock_job *job, struct skinny_plan *plan);

/* ---- skinny_plan.c ---- */

void lay_out_slot(struct skinny_plan *plan);
/* Cuts the result's columns into so many bands, and lays out a band's sums. */
void cut_bands(struct skinny_plan *plan, int64_t bands);
/* Fills in `grid`, and the `cut` and `memory` of the arguments, from the rest. The passes are set
 * already. Returns NULL, or why it cannot. */
const char *skinny_cut_call(struct skinny_plan *plan, const opdock_job *job);
/* Fits the plan beside the kernel that was launched last. */
void take_other_half(struct skinny_plan *plan, const opdock_job *job);

#endif
