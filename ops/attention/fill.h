#ifndef OPDOCK_ATTENTION_FILL_H
#define OPDOCK_ATTENTION_FILL_H

#include <opdock/plugin.h>

void attention_fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                    void *elements, int64_t count);
void attention_fill_fitted(const opdock_job *job, uint32_t param, opdock_purpose purpose,
                           uint64_t seed, void *elements, int64_t count);

#endif
