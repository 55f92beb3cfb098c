/* The ways to run a selection, as an opdock_impl's functions. */
#ifndef OPDOCK_XPU_SELECTION_WAYS_H
#define OPDOCK_XPU_SELECTION_WAYS_H

#include "plugin.h"
#include "work.h"

#include <opdock/sdk/selection.h>

/* An implementation's `data`. */
struct offer {
    opdock_selection_op op;
    bool merges; /* and so takes rows of any length */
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
