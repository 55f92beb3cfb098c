/* The xpu plugin, linked so that a few of its calls to OpenCL pass through spy.c. Each word in the
 * variable SPY changes what the driver seems to be:
 *
 *   card      has 32 lanes, 48 KiB of local memory and room for large arguments
 *   plain     has no f64, flushes subnormal f32, and has groups of 64 and 4 KiB of local memory
 *   narrow    allows most kernels groups of 64, and those that merge or join groups of 16
 *   cramped   allows every kernel groups of 8
 *   greedy    adds 40 KiB to the local memory of each kernel
 *   halves    has cl_khr_fp16, as far as comparing goes, by way of Clang's own half type
 *   ancient   is of OpenCL 1.1
 *   updated   has another version
 *   broken    cannot compile any source
 *   forgetful refuses the binaries that it gave */
#ifndef OPDOCK_TESTS_SPY_H
#define OPDOCK_TESTS_SPY_H

#include <opdock/types.h>

/* Of the kernel that this thread launched last, if it was built from source. To be freed. */
OPDOCK_EXPORT char *spy_last_source(void);

#endif
