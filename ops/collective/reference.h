#ifndef OPDOCK_COLLECTIVE_REFERENCE_H
#define OPDOCK_COLLECTIVE_REFERENCE_H

#include <opdock/plugin.h>

opdock_status sum_reference(const opdock_job *job);
opdock_status sum_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);
opdock_status summed_norm_reference(const opdock_job *job);
opdock_status summed_norm_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);
opdock_status qk_reference(const opdock_job *job);
opdock_status qk_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

#endif
