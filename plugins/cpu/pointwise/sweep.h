#ifndef OPDOCK_CPU_SWEEP_H
#define OPDOCK_CPU_SWEEP_H

#include "kernels.h"

/* Runs a row kernel over all of the plan's operands. */
opdock_status sweep_run(const opdock_job *job, const opdock_pointwise *plan, row_kernel *kernel);
void sweep_describe(const opdock_job *job, const opdock_pointwise *plan, char *text,
                    size_t capacity);

#endif
