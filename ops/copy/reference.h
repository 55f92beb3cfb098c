#ifndef OPDOCK_COPY_REFERENCE_H
#define OPDOCK_COPY_REFERENCE_H

#include <opdock/plugin.h>

opdock_status copy_reference(const opdock_job *job);
opdock_status copy_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

#endif
