/* The arguments of the sample kernel. Strides are in bytes. */
#ifndef OPDOCK_XPU_SAMPLE_KERNEL_ARGS_H
#define OPDOCK_XPU_SAMPLE_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "runs/kernel_args.h"
#endif

struct sample_args {
    struct view out, logits, uniform;
    struct view temperatures, top_ks, top_ps, min_ps; /* each ABSENT if its number holds */
    int64_t row_stride;
    int64_t first; /* the index of this launch's first work-group */
    float temperature, top_p, min_p;
    float unit; /* the best logit's weight, a power of two */
    uint32_t top_k, length, id_bits, unused;
};

#endif
