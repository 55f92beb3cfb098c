/* Host functions that prepare and launch the attention kernels. */
#ifndef OPDOCK_CUDA_ATTENTION_LAUNCH_H
#define OPDOCK_CUDA_ATTENTION_LAUNCH_H

#include "kernel_args.h"
#include "plugin.h"

/* ---- kernel_args.c ---- */

/* Fills in everything but `cut` and `partials`. */
struct attention_args kernel_args_of(const opdock_job *job);
/* Returns why no tensor-core kernel takes the call, or NULL. */
const char *tensor_cores_refusal(const struct attention_args *args);

/* ---- hopper_launch.c ---- */

const char *hopper_available(const opdock_job *job);
const char *hopper_refusal(const struct attention_args *args);
/* The scratch that the Hopper kernel needs apart from partial results. */
size_t hopper_scratch_bytes(const opdock_job *job, const struct attention_args *args);
opdock_status launch_hopper(const opdock_job *job, const struct attention_args *args,
                            const struct attention_kernel *kernel);

#endif
