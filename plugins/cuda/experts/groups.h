/* Groups the pairs of a call of linear with ids into passes, each of which has one expert. */
#ifndef OPDOCK_CUDA_EXPERTS_GROUPS_H
#define OPDOCK_CUDA_EXPERTS_GROUPS_H

#include "kernel_args.h"

#include <opdock/sdk/linear.h>

/* Whether so few pairs are expected to share an expert that each may as well be a pass. */
bool pairs_go_alone(const opdock_linear_call *call);

/* Plans for passes of up to `pass_pairs`. With 1, nothing is grouped. */
struct group_args plan_groups(const opdock_linear_call *call, int32_t pass_pairs);
int64_t groups_scratch_bytes(const struct group_args *args);
/* Points the groups into the scratch, and queues the kernel that fills them. */
opdock_status start_grouping(const opdock_job *job, struct group_args *args, char *scratch);

#endif
