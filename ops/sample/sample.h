#ifndef OPDOCK_OPS_SAMPLE_H
#define OPDOCK_OPS_SAMPLE_H

#include <opdock/positions.h>
#include <opdock/sdk/sample.h>

opdock_status sample_reference(const opdock_job *job);
opdock_status sample_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);

void sample_fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count);
void sample_fill_logits(const opdock_job *job, uint32_t param, opdock_purpose purpose,
                        uint64_t seed, void *elements, int64_t count);

#endif
