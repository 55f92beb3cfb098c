/* The host's side of kernel_args.h: describes tensors to the kernels that move runs. */
#ifndef OPDOCK_XPU_RUNS_RUNS_H
#define OPDOCK_XPU_RUNS_RUNS_H

#include "kernel_args.h"
#include "plugin.h"

enum { MAX_ROWS = 1 << 20 }; /* in one launch */
/* The fewest elements that get a kernel compiled for their dtype. With fewer, the launch takes
 * longer than the kernel. */
enum { TYPED_ELEMENTS = 1 << 16 };

/* A kernel_def's `generate`: adds the sources in this folder. The kernel needs the setting WIDE. */
const char *add_run_sources(opdock_text *source, const struct variant *variant,
                            const opdock_job *job);

/* The stride in bytes of an axis that is counted from the last, which is 1. It is 0 if the tensor
 * is empty, or if that axis is missing or has one element. */
int64_t stride_from_end(const opdock_arg *tensor, int32_t from_end);
/* The view has the type ABSENT if the argument is NULL or no tensor. */
struct view view_of(const opdock_arg *arg);
/* The bits of a NUMBER. */
uint64_t number_bits(double number, bool wide);
struct norm norm_of(const opdock_arg *weight, double eps, double weight_offset, bool wide);

/* For a piece, of at most FEW_AXES axes and MAX_ROWS rows, of a loop from opdock_loop_plan_rows. */
struct row_axes row_axes_of(const opdock_loop *piece);
/* The log2 of the lanes in a team, each of which takes about `runs` runs of a row. */
uint32_t team_log2_for(int64_t length, int64_t runs, int32_t group_size);

/* Returns NULL, or why the device cannot compute with a type that is among the job's arguments. */
const char *types_refusal(const opdock_job *job);

#endif
