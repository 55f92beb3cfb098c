/* The functions of the implementations of pack, unpack and quantize. */
#ifndef OPDOCK_XPU_WEIGHTS_LAUNCH_H
#define OPDOCK_XPU_WEIGHTS_LAUNCH_H

#include "format.h"
#include "kernel_args.h"

/* ---- transfer.c ---- */

/* The arguments that move the tensor into the packed weight, or out of it. */
struct transfer_args transfer_of(const opdock_arg *packed, const opdock_arg *tensor);
/* Launches a work-item for each of `row_items` items in each row. The launch needs only its
 * variant and buffers. */
opdock_status launch_transfer(const opdock_job *job, struct launch launch,
                              struct transfer_args args, int64_t row_items);

/* ---- pack.c, unpack.c and quantize.c ---- */

const char *pack_accepts(const opdock_job *job, size_t *scratch_bytes);
call_runner pack_run, unpack_run, quantize_run;

#endif
