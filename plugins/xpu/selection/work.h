/* What the host tells a selection kernel. */
#ifndef OPDOCK_XPU_SELECTION_WORK_H
#define OPDOCK_XPU_SELECTION_WORK_H

#ifndef __OPENCL_VERSION__
#include "axis.h"
#endif

enum { X, VALUES, INDICES, ROW_OPERANDS };
enum { SHARE_LOG2 = 3, SHARE = 1 << SHARE_LOG2 }; /* entries to a work-item */

/* As opdock_order. */
struct order {
    uint64_t sign, infinity, flip, truth;
};

/* In scratch, each row has sorted runs of entries, one after another. A run is the first `capacity`
 * of `span` elements, and the last may be shorter. */
struct runs {
    int64_t start, pitch; /* in entries, to the first row and from row to row */
    int64_t span, capacity;
};

struct sort_work {
    int64_t offset[ROW_OPERANDS], step[ROW_OPERANDS];
    int64_t base, length; /* of the segment of each row that is being sorted */
    int64_t kept;
    struct order order;
    struct runs from, to; /* where `to` has no pitch, results go to the outputs */
    uint32_t has_values, index_bytes, ndim;
    uint32_t tasks;                 /* runs to make, in all rows */
    opdock_divisor runs_in_row;     /* of those */
    opdock_divisor shares_in_run;   /* of a merge */
    uint32_t slots_log2, kept_log2; /* of the network, for each run */
    struct axis axes[AXES];
};

enum { LOGITS, BIAS, WEIGHTS, IDS, MOE_OPERANDS };

struct moe_work {
    int64_t offset[MOE_OPERANDS];
    int64_t token_step[MOE_OPERANDS], step[MOE_OPERANDS];
    uint32_t types[2]; /* of the logits and the bias */
    uint32_t tokens, experts, k, groups, top_groups;
    uint32_t has_bias, sigmoid, renormalize, lanes_log2;
    float scale;
};

#endif
