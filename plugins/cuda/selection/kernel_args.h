/* The selection kernels' arguments, which the host fills in. Kernels are templated only on the
 * element's width, and get the dtype and direction from `struct order`. */
#ifndef OPDOCK_CUDA_SELECTION_KERNEL_ARGS_H
#define OPDOCK_CUDA_SELECTION_KERNEL_ARGS_H

#include "plugin.h"

#include <opdock/sdk/selection.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { WARP = 32, VECTOR_BYTES = 16 };
enum { MAX_AXES = 6 }; /* batch axes of one launch; the host loops over any more */

enum element_kind { AS_INTEGER, AS_BOOL, AS_FLOAT, AS_BFLOAT };

struct order {
    uint64_t flip; /* opdock_order.flip, repeated to fill the word */
    uint32_t kind;
};

struct rows {
    char *at[OPDOCK_ROW_OPERANDS]; /* NULL for an output that the op lacks */
    int64_t step[OPDOCK_ROW_OPERANDS];
    int64_t first, count; /* the rows of this launch */
    int64_t length, kept, kth;
    struct order order;
    int32_t width, index_bytes, ndim;
    bool any_order; /* topk need not sort what it keeps */
    struct {
        int64_t length, stride[OPDOCK_ROW_OPERANDS];
    } axes[MAX_AXES];
};

/* ---- warp.cu: a row in the registers of up to a warp ---- */

enum { LANE_ELEMENTS = 8, MAX_LANE_ELEMENTS = 16, WARP_THREADS = 128 };

struct warp_args {
    struct rows rows;
    uint32_t lanes_log2;
};

const void *tournament_kernel(int width, int lane_elements);
const void *network_kernel(int width);

/* ---- block.cu, partition.cu: one team, which is a warp or a block, for each row ---- */

enum { MAX_LEVELS = 6, BINS = 256, TEAM_HEADER_BYTES = 4 * BINS + 16, MAX_TEAM_THREADS = 1024 };
enum { SUMMARY_THREADS = 256, SUMMARY_LOADS = 4 }; /* loads in flight per thread */

/* Level 0 is the row. Each key of a later level is the minimum of a group in the level before. */
struct level {
    char *keys;
    int64_t pitch;       /* bytes from one row's keys to the next's */
    uint32_t scale_log2; /* elements of the row that a key stands for */
    uint32_t group_log2; /* keys of this level in a group: 1, or a vector's to a warp's */
};

struct block_args {
    struct rows rows;
    struct level levels[MAX_LEVELS];
    uint32_t top;        /* the level that is read whole */
    uint32_t slices;     /* blocks per row in the summary kernel */
    uint32_t team_bytes; /* of shared memory */
    uint32_t team_size;
    uint32_t max_entries; /* that a radix select may leave */
    uint32_t capacity;    /* of a list, in entries */
    /* Where topk skips the sort: the words of its bitmap for each bin, or else 0, and where that
     * starts in a team's shared memory. See unsorted.cuh. */
    uint32_t mark_words, marks_start;
};

const void *summary_kernel(int width);
const void *block_topk_kernel(int width);
const void *partition_kernel(int width);

/* ---- radix_select.cu, scatter.cu: any number of blocks per row, each with one span of it ---- */

enum { SPAN_THREADS = 256, MAX_SPANS = 1 << 14, FEW_SPANS = 16, TILE = 4096 };
enum {
    SORT_BITS = 8,
    SORT_DIGITS = 1 << SORT_BITS,
    SELECT_BITS = 11,
    SELECT_DIGITS = 1 << SELECT_BITS
};

/* The state of the radix select for one row's pivot. It starts as zeros. */
struct pivot_search {
    unsigned long long counts[SELECT_DIGITS];
    unsigned long long pivot; /* the digits of the pivot's key found so far */
    unsigned long long below; /* elements less than any key with those digits */
    unsigned arrived;         /* blocks that have added their counts */
};

/* Rows in scratch. If `values` is NULL, it means x as a source and the outputs as a target. */
struct buffer {
    char *values, *indices;
    int64_t pitch; /* elements */
};

struct radix_args {
    struct rows rows;
    struct buffer from, to;
    int64_t length, span; /* of the source */
    uint32_t spans;
    uint32_t shift, bits;          /* of the digit */
    struct pivot_search *searches; /* if set, scatter by the side of the pivot instead */
    unsigned long long *counts;
    /* as_keys: the op outputs no values, so keys move in their place. halved: this pass drops the
     * half of each key that is already sorted. */
    bool as_keys, halved;
};

const void *radix_select_kernel(int width);
const void *count_kernel(int width);
const void *scan_kernel(void);
const void *scatter_kernel(int width, bool wide_indices);

/* ---- moe.cu ---- */

struct matrix {
    char *at;
    int64_t pitch, step; /* bytes */
    uint32_t type;
};

struct moe_args {
    struct matrix logits, bias, weights, ids;
    int64_t tokens;
    int32_t experts, k, groups, top_groups, group_size;
    bool sigmoid, renormalize;
    float scale;
    uint32_t lanes_log2, group_lanes_log2; /* for the register kernel */
    uint32_t *spill; /* for the memory kernel: scratch in place of shared memory, or NULL */
};

const void *moe_register_kernel(int lane_elements);
const void *moe_memory_kernel(void);

#ifdef __cplusplus
}
#endif
#endif
