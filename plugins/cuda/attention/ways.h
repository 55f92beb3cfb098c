/* The host's side of the attention kernels. */
#ifndef OPDOCK_CUDA_ATTENTION_WAYS_H
#define OPDOCK_CUDA_ATTENTION_WAYS_H

#include "plugin.h"
#include "work.h"

/* ---- work.c ---- */

/* All but the cut and the partial results. */
struct attention_work work_of(const opdock_job *job);
/* Why no kernel for tensor cores takes the call, or NULL. */
const char *tensor_cores_refusal(const struct attention_work *work);

/* ---- hopper_launch.c ---- */

const char *hopper_available(const opdock_job *job);
const char *hopper_refusal(const struct attention_work *work);
/* What it needs besides partial results. */
size_t hopper_scratch_bytes(const opdock_job *job, const struct attention_work *work);
opdock_status start_hopper(const opdock_job *job, const struct attention_work *work,
                           const struct attention_kernel *kernel);

#endif
