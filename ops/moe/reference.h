#ifndef OPDOCK_MOE_REFERENCE_H
#define OPDOCK_MOE_REFERENCE_H

#include <opdock/plugin.h>

opdock_status moe_reference(const opdock_job *job);
opdock_status moe_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

#endif
