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

/* ---- moe.c ---- */

const char *moe_accepts(const opdock_job *job, size_t *scratch_bytes);
opdock_status moe_run(const opdock_job *job);
void moe_describe(const opdock_job *job, char *text, size_t capacity);

#endif
