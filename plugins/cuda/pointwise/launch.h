/* Lays a pointwise call out over a grid. */
#ifndef OPDOCK_CUDA_LAUNCH_H
#define OPDOCK_CUDA_LAUNCH_H

#include "plugin.h"
#include "work.h"

struct launch {
    opdock_pointwise plan;
    opdock_loop loop;
    struct kernel kernel;
    int team_log2;
    int64_t row_packs, spans, threads;
    bool far;
    unsigned crossed; /* as in a tiled_work */
};

static inline void set_divisor(struct near_axis *axis, uint64_t length) {
    axis->length = (uint32_t)length;
    axis->shift = (uint32_t)ceil_log2((int64_t)length);
    axis->multiplier = (uint32_t)(((((uint64_t)1 << axis->shift) - length) << 32) / length + 1);
}

/* ---- launch.c ---- */

/* Whether the loop has more axes, or longer strides, than near_axis can hold. */
bool has_far_strides(const struct launch *launch);
struct work launch_work(const struct launch *launch);
/* `work` is the first member of the kernel's argument. */
opdock_status launch_start(const struct launch *launch, const opdock_job *job, struct work *work,
                           int64_t blocks, int64_t block);

/* For a launch whose `plan` is set. NULL, or why the packed kernel cannot take it. */
const char *launch_plan_packed(struct launch *launch, const struct kernels *kernels);
void launch_plan_strided(struct launch *launch, const struct kernels *kernels);
opdock_status launch_run(const struct launch *launch, const opdock_job *job);

/* ---- tiles.c: the same for the tiled kernel ---- */

const char *launch_plan_tiled(struct launch *launch, const struct kernels *kernels);
opdock_status launch_run_tiled(const struct launch *launch, const opdock_job *job);

#endif
