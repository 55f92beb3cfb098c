/* cuDNN's execution plans. Each is made at its problem's first use, and kept for good, since a
 * captured graph may launch its kernel at any later time. Any thread may call these.
 *
 * Plans share no kernel cache: with one, cuDNN 9.19 gives wrong results for the second length. */
#ifndef OPDOCK_CUDNN_PLANS_H
#define OPDOCK_CUDNN_PLANS_H

#include "graph.h"

struct plan {
    struct problem problem;
    const char *refusal; /* or NULL, and then the rest is set */
    int64_t workspace_bytes;
    cudnnHandle_t handle;
    descriptor execution;
    struct builder builder;
    struct plan *next;
};

/* Returns NULL if there is no room for another. No GPU need be current. */
const struct plan *plan_for(const struct problem *problem);

/* `arguments` are the addresses of graph.h's. The plan's GPU must be current. */
cudnnStatus_t run_plan(const struct plan *plan, void *const *arguments, void *workspace,
                       cudaStream_t stream);

#endif
