/* Lays a pointwise call out over a grid. */
#ifndef OPDOCK_CUDA_LAUNCH_H
#define OPDOCK_CUDA_LAUNCH_H

#include "plugin.h"
#include "work.h"

/* The loop's axes, as a tile's sides and the others. */
struct tiling {
    unsigned crossed; /* as in a tiled_work */
    enum tile_read read;
    int32_t side_axes[2];
    uint8_t sides[2][SIDE_AXES];
    int64_t lengths[2];
    uint64_t taken; /* bit a: axis a is of a side */
    const struct tile_plan *plan;
};

struct launch {
    opdock_pointwise plan;
    opdock_loop loop;
    struct kernel kernel;
    int team_log2;
    int64_t row_packs, spans, threads;
    bool far;
    struct tiling tiling;
    opdock_box_request box;
};

static inline struct divisor divisor_of(int64_t length) {
    const int shift = ceil_log2(length);
    const uint64_t excess = ((uint64_t)1 << shift) - (uint64_t)length;
    return (struct divisor){(uint32_t)length, (uint32_t)((excess << 32) / (uint64_t)length + 1),
                            (uint32_t)shift};
}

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
