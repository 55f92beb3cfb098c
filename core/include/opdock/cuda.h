/* The native handles of the "cuda" kind, for plugins. A stream is a cudaStream_t. During `attach`
 * and `run`, the device's primary context is current. */
#ifndef OPDOCK_CUDA_H
#define OPDOCK_CUDA_H

#include <opdock/plugin.h>

typedef struct opdock_cuda {
    uint32_t size;
    int32_t ordinal;
    int32_t capability; /* 90 for compute capability 9.0 */
    int32_t multiprocessors;
    int32_t shared_bytes; /* shared memory per multiprocessor */
    int32_t warp_size;
    int32_t banks, bank_bytes; /* of shared memory */
    int32_t vector_bytes;      /* one thread's widest access to shared memory */
} opdock_cuda;

static inline const opdock_cuda *opdock_cuda_of(const opdock_job *job) {
    return (const opdock_cuda *)job->native;
}

#endif
