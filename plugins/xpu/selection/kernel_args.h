/* The arguments of the selection kernels. */
#ifndef OPDOCK_XPU_SELECTION_KERNEL_ARGS_H
#define OPDOCK_XPU_SELECTION_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "axis.h"
#endif

enum { X, VALUES, INDICES, ROW_OPERANDS };
enum { ITEM_ENTRIES_LOG2 = 3, ITEM_ENTRIES = 1 << ITEM_ENTRIES_LOG2 }; /* per work-item */

/* The kernels' copy of opdock_order. */
struct order {
    uint64_t sign, infinity, flip, truth;
};

/* Where sorted runs lie in scratch. A row's runs are consecutive. Each holds the first `capacity`
 * entries of `span` sorted elements, and the last run may be shorter. */
struct runs {
    int64_t start, pitch; /* in entries, to the first row and from row to row */
    int64_t span, capacity;
};

struct sort_args {
    int64_t offset[ROW_OPERANDS], step[ROW_OPERANDS];
    int64_t base, length; /* of the segment of each row that is being sorted */
    int64_t kept;
    struct order order;
    struct runs from, to; /* if to.pitch is 0, results go to the outputs */
    uint32_t has_values, index_bytes, ndim;
    uint32_t tasks;                 /* runs to make, in all rows */
    opdock_divisor runs_per_row;    /* of those runs */
    opdock_divisor items_per_run;   /* work-items, in a merge */
    uint32_t slots_log2, kept_log2; /* the network's inputs and outputs for each run */
    /* These are for the radix select. */
    uint32_t position_bits, level; /* the one to make, or to start from */
    uint32_t row_words, beam_runs; /* of scratch, and the most that a beam has */
    struct axis axes[AXES];
};

enum { LOGITS, BIAS, WEIGHTS, IDS, MOE_OPERANDS };

struct moe_args {
    int64_t offset[MOE_OPERANDS];
    int64_t token_step[MOE_OPERANDS], step[MOE_OPERANDS];
    uint32_t types[2]; /* of the logits and the bias */
    uint32_t tokens, experts, k, groups, top_groups;
    uint32_t has_bias, sigmoid, renormalize, lanes_log2;
    float scale;
};

#endif
