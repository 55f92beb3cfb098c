#ifndef OPDOCK_OPS_WEIGHTS_REFERENCE_H
#define OPDOCK_OPS_WEIGHTS_REFERENCE_H

#include <opdock/plugin.h>

opdock_status pack_reference(const opdock_job *job);
opdock_status unpack_reference(const opdock_job *job);
opdock_status unpack_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);
opdock_status quantize_reference(const opdock_job *job);
opdock_status quantize_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

#endif
