#ifndef OPDOCK_OPS_LINEAR_STEPS_H
#define OPDOCK_OPS_LINEAR_STEPS_H

#include <opdock/sdk/linear.h>

enum callee { LINEAR, RMSNORM, ACTIVATE, ADD, MUL, COPY, UNPACK, TAKE };
extern const char *const linear_calls[];
opdock_status linear_steps(const opdock_job *job);

/* These are for a call with ids whose output is not empty. */

struct view;
/* Makes [T,k,1] in the dtype of x, with 1 for each id that is in range and 0 for the others. */
opdock_status mask_of_ids(const opdock_job *job, const opdock_linear_call *call, struct view *mask);
/* For a stack that is a tensor, with nothing fused. */
opdock_status multiply_by_ids(const opdock_job *job, const opdock_linear_call *call);

#endif
