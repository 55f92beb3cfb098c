#ifndef OPDOCK_OPS_LINEAR_REFERENCE_H
#define OPDOCK_OPS_LINEAR_REFERENCE_H

#include <opdock/sdk/linear.h>

/* Writes the call's result if `got` is NULL, and otherwise verifies that. */
opdock_status exact_linear(const opdock_job *job, const opdock_linear_call *call,
                           const opdock_arg *got);
opdock_status linear_reference(const opdock_job *job);
opdock_status linear_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

/* Lists the rows whose id is `expert`, or for -1 is out of range, and returns their number. With
 * NULL `ids`, every id is 0. */
int64_t rows_of_expert(const opdock_arg *ids, int64_t rows, int64_t experts, int64_t expert,
                       int64_t *chosen);

#endif
