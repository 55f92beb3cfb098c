#ifndef OPDOCK_OPS_ROPE_H
#define OPDOCK_OPS_ROPE_H

#include <opdock/positions.h>
#include <opdock/sdk/rope.h>

opdock_status rope_reference(const opdock_job *job);
opdock_status rope_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);
opdock_status rope_put_reference(const opdock_job *job);
opdock_status rope_put_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

extern const char *const rope_put_calls[];
opdock_status rope_put_steps(const opdock_job *job);

#endif
