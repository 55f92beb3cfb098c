/* Lays a pointwise call out over a grid. */
#ifndef OPDOCK_CUDA_POINTWISE_WAYS_H
#define OPDOCK_CUDA_POINTWISE_WAYS_H

#include "plugin.h"
#include "work.h"

struct launch {
    opdock_pointwise plan;
    opdock_loop loop;
    struct kernel kernel;
    int team_log2;
    int64_t row_packs, spans, threads;
    bool far;
    opdock_tiling tiling;
    const struct tile_plan *tile;
    opdock_box_request box;
};

/* ---- launch.c ---- */

/* Whether the loop has longer strides than a near_axis can hold. */
bool has_far_strides(const struct launch *launch);
struct work launch_work(const struct launch *launch);

/* For a launch whose `plan` is set. NULL, or why the packed kernel cannot take it. */
const char *launch_plan_packed(struct launch *launch, const struct kernels *kernels);
void launch_plan_strided(struct launch *launch, const struct kernels *kernels);
opdock_status launch_run(const struct launch *launch, const opdock_job *job);

/* ---- tiles.c: the same for the tiled kernel ---- */

const char *launch_plan_tiled(struct launch *launch, const opdock_job *job,
                              const struct kernels *kernels);
opdock_status launch_run_tiled(const struct launch *launch, const opdock_job *job);
void launch_describe_tiled(const struct launch *launch, const opdock_job *job, char *text,
                           size_t capacity);
size_t launch_draw_tiled(const struct launch *launch, const opdock_job *job, char *svg,
                         size_t capacity);
const char *tiled_available(const opdock_job *job);

/* ---- boxes.c: and for the boxed one ---- */

const char *launch_plan_boxed(struct launch *launch, const opdock_job *job,
                              const struct kernels *kernels);
opdock_status launch_run_boxed(const struct launch *launch, const opdock_job *job);
void launch_describe_boxed(const struct launch *launch, char *text, size_t capacity);
size_t launch_draw_boxed(const struct launch *launch, char *svg, size_t capacity);

#endif
