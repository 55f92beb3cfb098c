/* The host's side of the pointwise kernels: plans a call's grid, and launches it. */
#ifndef OPDOCK_CUDA_POINTWISE_LAUNCH_H
#define OPDOCK_CUDA_POINTWISE_LAUNCH_H

#include "kernel_args.h"
#include "plugin.h"

struct launch {
    opdock_pointwise plan;
    opdock_loop loop;
    struct kernel kernel;
    int team_log2;
    int64_t row_packs, spans, threads;
    bool index64; /* whether the call needs the strided64 kernel */
    opdock_tiling tiling;
    const struct tile_plan *tile;
    opdock_box_request box;
};

/* ---- launch.c ---- */

/* Whether a stride of the loop is too long for an axis32. */
bool has_64bit_strides(const struct launch *launch);
struct pointwise_args common_args(const struct launch *launch);

/* Each launch_plan_* needs `launch->plan` set. Those that return a string give NULL, or why the
 * kernel cannot take the call. */
const char *launch_plan_packed(struct launch *launch, const struct kernels *kernels);
void launch_plan_strided(struct launch *launch, const struct kernels *kernels);
opdock_status launch_run(const struct launch *launch, const opdock_job *job);

/* ---- tiles.c ---- */

const char *launch_plan_tiled(struct launch *launch, const opdock_job *job,
                              const struct kernels *kernels);
opdock_status launch_run_tiled(const struct launch *launch, const opdock_job *job);
void launch_describe_tiled(const struct launch *launch, const opdock_job *job, char *text,
                           size_t capacity);
size_t launch_draw_tiled(const struct launch *launch, const opdock_job *job, char *svg,
                         size_t capacity);
const char *tiled_available(const opdock_job *job);

/* ---- boxes.c ---- */

const char *launch_plan_boxed(struct launch *launch, const opdock_job *job,
                              const struct kernels *kernels);
opdock_status launch_run_boxed(const struct launch *launch, const opdock_job *job);
void launch_describe_boxed(const struct launch *launch, char *text, size_t capacity);
size_t launch_draw_boxed(const struct launch *launch, char *svg, size_t capacity);

#endif
