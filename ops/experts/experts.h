#ifndef OPDOCK_OPS_EXPERTS_H
#define OPDOCK_OPS_EXPERTS_H

#include <opdock/sdk/experts.h>

opdock_status experts_reference(const opdock_job *job);
opdock_status experts_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

extern const char *const experts_calls[];
opdock_status experts_steps(const opdock_job *job);

#endif
