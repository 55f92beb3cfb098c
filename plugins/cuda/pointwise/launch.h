/* Lays a pointwise call out over a grid. */
#ifndef OPDOCK_CUDA_LAUNCH_H
#define OPDOCK_CUDA_LAUNCH_H

#include "work.h"

struct launch {
    opdock_pointwise plan;
    opdock_loop loop;
    struct kernel kernel;
    int team_log2;
    int64_t row_packs, spans, threads;
    bool far;
};

/* For a launch whose `plan` is set. NULL, or why the packed kernel cannot take it. */
const char *launch_plan_packed(struct launch *launch, const struct kernels *kernels);
void launch_plan_strided(struct launch *launch, const struct kernels *kernels);
opdock_status launch_run(const struct launch *launch, const opdock_job *job);

#endif
