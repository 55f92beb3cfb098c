/* Which of the plugin's code the driver loads on a device. The device's capability does not tell:
 * the driver may compile PTX that was made for an older one, or find nothing that it can use. */
#ifndef OPDOCK_CUDA_LOADED_H
#define OPDOCK_CUDA_LOADED_H

#include "plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The plugin's state. */
struct loaded_code {
    const char *refusal;  /* NULL if it loaded */
    int32_t architecture; /* that it was compiled for, such as 80 */
    bool is_sm_90a;
};

static inline const struct loaded_code *loaded_code_of(const opdock_job *job) {
    return (const struct loaded_code *)job->state;
}

/* ---- start.c ---- */

opdock_status loaded_code_attach(const opdock_host *host, const char *kind, const void *native,
                                 void **state);

/* ---- ceiling.cu ---- */

/* An empty kernel, in a module that loads quickly. Every module is built for the same
 * architectures, so this one speaks for all. Its launch bound tells sm_90a from 9.0's PTX. */
const void *probe_kernel(void);
enum { PROBE_THREADS = 32, PROBE_THREADS_IN_SM_90A = 64 };

#ifdef __cplusplus
}
#endif
#endif
