/* The host's side of the selection kernels: the functions of their opdock_impls. */
#ifndef OPDOCK_XPU_SELECTION_LAUNCH_H
#define OPDOCK_XPU_SELECTION_LAUNCH_H

#include "kernel_args.h"
#include "plugin.h"

#include <opdock/sdk/selection.h>

/* An implementation's `data`. */
struct impl_data {
    opdock_selection_op op;
    bool merges; /* whether it may merge, and so takes rows of any length */
};

/* ---- sorts.c ---- */

const char *sort_accepts(const opdock_job *job, size_t *scratch_bytes);
opdock_status sort_run(const opdock_job *job);
void sort_describe(const opdock_job *job, char *text, size_t capacity);
/* The parts of sort_run, for a call that is already within run_within_limits. */
scratch_sizer sort_scratch;
call_runner launch_sort;
/* The arguments that describe a piece's rows and their order. */
struct sort_args sort_args_of(const opdock_selection *plan, const opdock_loop *piece);

/* ---- topk.c ---- */

const char *topk_accepts(const opdock_job *job, size_t *scratch_bytes);
opdock_status topk_run(const opdock_job *job);

/* ---- moe.c ---- */

const char *moe_accepts(const opdock_job *job, size_t *scratch_bytes);
opdock_status moe_run(const opdock_job *job);
void moe_describe(const opdock_job *job, char *text, size_t capacity);

#endif
