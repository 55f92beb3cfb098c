/* The host's side of linear's implementations. */
#ifndef OPDOCK_CUDA_LINEAR_LAUNCH_H
#define OPDOCK_CUDA_LINEAR_LAUNCH_H

#include "kernel_args.h"

extern const opdock_impl skinny_impl, dense_impl, general_impl;

/* ---- skinny_plan.c ---- */

struct skinny_plan {
    struct skinny_args args;
    struct skinny_kernel kernel;
    struct grid grid;
};

/* Fills in `grid`, and the `cut` and `memory` of the arguments, from the rest. The passes are set
 * already. Returns NULL, or why it cannot. */
const char *skinny_cut_call(struct skinny_plan *plan, const opdock_job *job);

#endif
