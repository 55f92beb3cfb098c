#ifndef OPDOCK_OPS_LINEAR_REFERENCE_H
#define OPDOCK_OPS_LINEAR_REFERENCE_H

#include <opdock/plugin.h>

opdock_status linear_reference(const opdock_job *job);
opdock_status linear_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

#endif
