/* Two GPUs that are the host's memory, under the real transports of the cuda plugin. gpus.c is the
 * plugin and its kernels, gpus_cuda.c the runtime and the driver, and gpus_nccl.c is NCCL.
 *
 * $FAKE_GPUS lists what is wrong with them, and $FAKE_GPUS_LOG names a file for what they see. */
#ifndef OPDOCK_TESTS_GPUS_H
#define OPDOCK_TESTS_GPUS_H

#include <stdbool.h>

enum { GPUS = 2, MULTIPROCESSORS = 132 };

bool gpus_have(const char *trait);
/* Adds a line to the log. */
void gpus_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
