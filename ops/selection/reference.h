#ifndef OPDOCK_SELECTION_REFERENCE_H
#define OPDOCK_SELECTION_REFERENCE_H

#include <opdock/sdk/selection.h>

static inline opdock_selection_op selection_op(const opdock_job *job) {
    return *(const opdock_selection_op *)job->data;
}

opdock_status selection_reference(const opdock_job *job);
opdock_status selection_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got);
void selection_fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                    void *elements, int64_t count);

#endif
