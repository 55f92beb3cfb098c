/* The host's side of moe's implementations. */
#ifndef OPDOCK_CUDA_EXPERTS_LAUNCH_H
#define OPDOCK_CUDA_EXPERTS_LAUNCH_H

#include "plugin.h"

extern const opdock_impl skinny_moe_impl;

/* Sums a contiguous [tokens, slots, hidden] into the job's output. */
opdock_status start_combining(const opdock_job *job, const char *results);

#endif
