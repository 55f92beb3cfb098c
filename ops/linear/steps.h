#ifndef OPDOCK_OPS_LINEAR_STEPS_H
#define OPDOCK_OPS_LINEAR_STEPS_H

#include <opdock/plugin.h>

extern const char *const linear_calls[];
opdock_status linear_steps(const opdock_job *job);

#endif
