#ifndef OPDOCK_OPS_ARITHMETIC_REFERENCE_H
#define OPDOCK_OPS_ARITHMETIC_REFERENCE_H

#include <opdock/plugin.h>

opdock_status add_reference(const opdock_job *job);
opdock_status mul_reference(const opdock_job *job);
opdock_status binary_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);
opdock_status activate_reference(const opdock_job *job);
opdock_status activate_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

#endif
