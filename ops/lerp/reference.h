#ifndef OPDOCK_LERP_REFERENCE_H
#define OPDOCK_LERP_REFERENCE_H

#include <opdock/plugin.h>

opdock_status lerp_reference(const opdock_job *job);
opdock_status lerp_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

#endif
