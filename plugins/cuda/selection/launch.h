/* The launchers of the selection kernels. Each maps a call to one or more grids. */
#ifndef OPDOCK_CUDA_SELECTION_LAUNCH_H
#define OPDOCK_CUDA_SELECTION_LAUNCH_H

#include "impl_list.h"
#include "kernel_args.h"

struct launcher {
    enum launcher_id id;
    const char *(*accepts)(const opdock_job *job, const struct rows *rows, size_t *scratch_bytes);
    opdock_status (*run)(const opdock_job *job, const struct rows *rows);
    void (*describe)(const opdock_job *job, const struct rows *rows, char *text, size_t capacity);
};

/* What opdock_impl.data points to. */
struct impl_data {
    const struct launcher *launcher;
    opdock_selection_op op;
};

static inline const struct launcher *launcher_of(const opdock_job *job) {
    return ((const struct impl_data *)job->data)->launcher;
}

extern const opdock_impl moe_warp, moe_block;                 /* moe_launch.c */
extern const struct launcher launcher_warp, launcher_network; /* warp_launch.c */
extern const struct launcher launcher_block, launcher_split;  /* block_launch.c */
extern const struct launcher launcher_radix, launcher_sort;   /* radix_launch.c */

/* Ranks a launcher for the typical case of a class, by routes.tsv. */
int32_t fitted_priority(opdock_selection_op op, const struct rows *rows, enum launcher_id id);

/* More elements per lane is less work in total; fewer is faster while the GPU is not full. */
static inline int lane_elements_for(const opdock_job *job, int64_t rows, int64_t length) {
    const int64_t threshold = opdock_cuda_of(job)->multiprocessors * job->flags[FLAG_LANE_ELEMENTS];
    return length > LANE_ELEMENTS && rows * length >= threshold ? MAX_LANE_ELEMENTS : LANE_ELEMENTS;
}

#endif
