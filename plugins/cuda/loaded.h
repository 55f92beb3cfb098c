/* Records which build of the kernels the driver loaded on a device. The compute capability does not
 * tell: the driver may compile PTX for an older architecture, or find no usable code. */
#ifndef OPDOCK_CUDA_LOADED_H
#define OPDOCK_CUDA_LOADED_H

#include "plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The plugin's state for one device. */
struct loaded_code {
    const char *refusal;  /* why no code loaded, or NULL */
    int32_t architecture; /* of the loaded code, such as 80 */
    bool is_sm_90a;
};

static inline const struct loaded_code *loaded_code_of(const opdock_job *job) {
    return (const struct loaded_code *)job->state;
}

/* ---- launch.c ---- */

opdock_status loaded_code_attach(const opdock_host *host, const char *kind, const void *native,
                                 void **state);

/* ---- ceiling.cu ---- */

/* Returns an empty kernel whose module loads quickly. All modules are built for the same
 * architectures, so what loads for this one loads for all. Its launch bound tells sm_90a machine
 * code from compute_90 PTX. */
const void *probe_kernel(void);
enum { PROBE_THREADS = 32, PROBE_THREADS_IN_SM_90A = 64 };

#ifdef __cplusplus
}
#endif
#endif
