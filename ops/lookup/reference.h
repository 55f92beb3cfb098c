#ifndef OPDOCK_OPS_LOOKUP_REFERENCE_H
#define OPDOCK_OPS_LOOKUP_REFERENCE_H

#include <opdock/plugin.h>

opdock_status take_reference(const opdock_job *job);
opdock_status take_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);
opdock_status put_reference(const opdock_job *job);
opdock_status put_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

#endif
