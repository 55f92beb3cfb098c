#ifndef OPDOCK_OPS_QKV_H
#define OPDOCK_OPS_QKV_H

#include <opdock/sdk/linear.h>

opdock_status qkv_reference(const opdock_job *job);
opdock_status qkv_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

extern const char *const qkv_calls[];
opdock_status qkv_steps(const opdock_job *job);

#endif
