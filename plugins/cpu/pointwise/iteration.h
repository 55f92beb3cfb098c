/* Runs and describes a pointwise call, row by row. */
#ifndef OPDOCK_CPU_ITERATION_H
#define OPDOCK_CPU_ITERATION_H

#include "kernels.h"

/* Runs a row kernel over all of the plan's operands. */
opdock_status iteration_run(const opdock_job *job, const opdock_pointwise *plan,
                            row_kernel *kernel);
void iteration_describe(const opdock_job *job, const opdock_pointwise *plan, char *text,
                        size_t capacity);

#endif
