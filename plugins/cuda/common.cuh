/* What every kernel uses. */
#pragma once

#include <cstdint>

#define DEVICE __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

/* The grid may have been launched before the stream's previous kernel ended. */
DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once every block has called this, the next kernel may launch, up to its await_previous_kernel. */
DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
