/* The host's side of radix.cl, which topk and sample share. */
#ifndef OPDOCK_XPU_SELECTION_RADIX_H
#define OPDOCK_XPU_SELECTION_RADIX_H

#include "plugin.h"
#include "radix_sizes.h"

enum { LONG_ROW = 1 << 15 }; /* the shortest row that gets more work-items than MAX_FOLDS */

/* The work-items for a row, as far as the flag and local memory allow. */
static inline int32_t radix_group_size(const opdock_job *job, int64_t length) {
    enum { OTHER_BYTES = 1 << 10 };
    const int64_t fold_bytes = (LIST_PER_FOLD + BINS_PER_FOLD) * (int64_t)sizeof(uint64_t) +
                               LIST_PER_FOLD * (int64_t)sizeof(uint16_t);
    const int64_t room = opdock_opencl_of(job)->local_bytes - OTHER_BYTES;
    int32_t group = group_size_from_flag(job, FLAG_RADIX_GROUP);
    if (length < LONG_ROW)
        group = (int32_t)least_of(group, MAX_FOLDS);
    while (group > 1 &&
           least_of(group, MAX_FOLDS) * fold_bytes + group * (int64_t)sizeof(uint32_t) > room)
        group /= 2;
    return group;
}

#endif
