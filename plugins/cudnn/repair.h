/* The kernel that follows cuDNN's, and computes again the results that are not finite. */
#ifndef OPDOCK_CUDNN_REPAIR_H
#define OPDOCK_CUDNN_REPAIR_H

#include <opdock/sdk/attention.h>

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Both need the GPU to be current. The plan is of a call that attention.c accepts. */
bool repair_loads(void);
cudaError_t launch_repair(const opdock_attention_plan *plan, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif
