/* An axis of a loop, as a kernel gets it. The host and the kernels both read this file, and those
 * named work.h. Their structs leave no gaps, so that both lay them out alike. */
#ifndef OPDOCK_XPU_AXIS_H
#define OPDOCK_XPU_AXIS_H

#ifndef __OPENCL_VERSION__
#include <opdock/sdk/loop.h>
#endif

/* A device need not take over 1,024 bytes of arguments, which hold the most. */
enum { FEW_AXES = 4, MOST_AXES = 16 };

/* A kernel's setting: it is passed no more than so many. */
#ifndef AXES
#define AXES MOST_AXES
#endif

struct axis {
    int64_t stride[OPDOCK_LOOP_OPERANDS];
    opdock_divisor by;
    uint32_t unused;
};

#endif
