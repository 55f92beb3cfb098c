/* Host functions that prepare and launch the attention kernels. */
#ifndef OPDOCK_CUDA_ATTENTION_LAUNCH_H
#define OPDOCK_CUDA_ATTENTION_LAUNCH_H

#include "kernel_args.h"
#include "plugin.h"

/* One kernel's work on a call. The same functions plan it for `accepts`, and launch it for `run`.
 */
struct pass {
    const opdock_job *job;
    bool launches;
    struct attention_args args;
    struct attention_kernel kernel;
    size_t scratch_bytes;
    const char *refusal; /* once it is set, nothing more is planned */
};

/* With a block for each group. A kernel that may have more groups than this loops over them. */
static inline struct grid grid_of(const struct pass *pass) {
    return (struct grid){least_of(pass->args.cut.groups, INT32_MAX), pass->kernel.threads,
                         pass->kernel.shared_bytes};
}

/* ---- kernel_args.c ---- */

/* Fills in everything but the cut, `partials` and `summary`. */
struct attention_args kernel_args_of(const opdock_job *job);
struct divisor divisor_of(int64_t value);
/* Returns why no tensor-core kernel takes the call, or NULL. */
const char *tensor_cores_refusal(const struct attention_args *args);

/* ---- pass.c ---- */

void *reserve_scratch(struct pass *pass, int64_t bytes);
/* The most keys that so many adjacent queries reach, with those that share their first tile. */
int64_t reached_keys(const struct pass *pass, int64_t queries);
/* The most keys that the tensor cores may sum without a rounding error that shows. */
int64_t max_summed_keys(const struct attention_args *args);

struct cut_options {
    bool one_head_per_block; /* rather than all query heads of a key head */
    bool compensated;        /* the sums stay accurate over any number of keys */
    bool unsplit;            /* the keys are not split to fill the GPU */
};

void set_cut(struct pass *pass, opdock_attention_cut cut);
/* Fills in the cut and `partials`, for the pass's kernel. */
void cut_pass(struct pass *pass, struct cut_options options);
/* Summarises the mask if that pays, and clears the counter unless it is NULL. `group` query heads
 * share a block. */
opdock_status prepare_pass(struct pass *pass, int64_t group, uint32_t *counter);
/* Merges the partial results, if there are any. */
opdock_status join_pass(const struct pass *pass);
/* All the steps, for a kernel that takes attention_args and has a block for each group. */
opdock_status plain_pass(struct pass *pass, kernel_selector *kernel_for,
                         struct cut_options options);

/* ---- decode_launch.c ---- */

opdock_status decode_pass(struct pass *pass);

/* ---- hopper_launch.c ---- */

const char *hopper_available(const opdock_job *job);
opdock_status hopper_pass(struct pass *pass);

/* ---- hopper_tensors.c ---- */

extern const char *const hopper_calls[];

/* A tensor as TMA sees it. The axes are element, line, head and batch; strides are in bytes. */
struct tma_tensor {
    const void *first;
    int64_t sizes[4], strides[4];
};

/* Describes q, k, v and out, in that order. Those inputs that TMA cannot read are first copied,
 * which may clear the pass's `v_transposed`. */
opdock_status hopper_tensors(struct pass *pass, struct tma_tensor *tensors);

#endif
