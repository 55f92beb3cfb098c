#ifndef OPDOCK_ATTENTION_REFERENCE_H
#define OPDOCK_ATTENTION_REFERENCE_H

#include <opdock/plugin.h>

opdock_status attention_reference(const opdock_job *job);
opdock_status attention_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);
/* The largest finite value of a floating type, or of fp8. */
double attention_largest(opdock_type type);

#endif
