/* An axis of a loop, as a kernel gets it. Both the host and the kernels compile this file and each
 * kernel_args.h. Their structs have no implicit padding, so that both lay them out alike. */
#ifndef OPDOCK_XPU_AXIS_H
#define OPDOCK_XPU_AXIS_H

#ifndef __OPENCL_VERSION__
#include <opdock/sdk/loop.h>
#endif

/* MAX_AXES axes fit in 1,024 bytes of arguments, which is all that OpenCL guarantees. */
enum { FEW_AXES = 4, MAX_AXES = 16 };

/* In a kernel, AXES is a setting: the number of axes that the host passes. */
#ifndef AXES
#define AXES MAX_AXES
#endif

struct axis {
    int64_t stride[OPDOCK_LOOP_OPERANDS];
    opdock_divisor by;
    uint32_t unused;
};

#endif
