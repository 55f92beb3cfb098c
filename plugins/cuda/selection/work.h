/* The selection kernels' arguments, which the host fills in. Kernels are templates on the width of
 * an element alone, and learn the dtype and the direction from `struct order`. */
#ifndef OPDOCK_CUDA_SELECTION_WORK_H
#define OPDOCK_CUDA_SELECTION_WORK_H

#include "plugin.h"

#include <opdock/sdk/selection.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { WARP = 32, VECTOR_BYTES = 16 };
enum { MOST_AXES = 6 }; /* besides the rows' own; the host loops over any more */

enum element_kind { AS_INTEGER, AS_TRUTH, AS_FLOAT, AS_BFLOAT };

struct order {
    uint64_t flip; /* opdock_order's, repeated to fill the word */
    uint32_t kind;
};

struct rows {
    char *at[OPDOCK_ROW_OPERANDS]; /* NULL for an output that the op lacks */
    int64_t step[OPDOCK_ROW_OPERANDS];
    int64_t first, count; /* of this launch */
    int64_t length, kept, kth;
    struct order order;
    int32_t width, index_bytes, ndim;
    struct {
        int64_t length, stride[OPDOCK_ROW_OPERANDS];
    } axes[MOST_AXES];
};

/* ---- warp.cu: a row in the registers of up to a warp ---- */

enum { LANE_SHARE = 8, MOST_LANE_SHARE = 16, WARP_THREADS = 128 };

struct warp_work {
    struct rows rows;
    uint32_t lanes_log2;
};

const void *tournament_kernel(int width, int lane_share);
const void *network_kernel(int width);

/* ---- block.cu, partition.cu: a row to a team, which is a warp or a block ---- */

enum { MOST_LEVELS = 6, BINS = 256, TEAM_HEADER_BYTES = 4 * BINS + 16, MOST_TEAM = 1024 };
enum { SUMMARY_THREADS = 256, SUMMARY_LOADS = 4 }; /* vectors that a thread has in flight */

/* Level 0 is the row. A key of each later level is the least of a group of the one before. */
struct level {
    char *keys;
    int64_t pitch;       /* bytes from one row's keys to the next's */
    uint32_t scale_log2; /* elements of the row that a key stands for */
    uint32_t group_log2; /* keys of this level in a group: 1, or a vector's to a warp's */
};

struct block_work {
    struct rows rows;
    struct level levels[MOST_LEVELS];
    uint32_t top;        /* the level that is read whole */
    uint32_t slices;     /* blocks to a row, in the summary kernel */
    uint32_t team_bytes; /* of shared memory */
    uint32_t team_size;
    uint32_t enough;   /* a cut may leave so many entries, */
    uint32_t capacity; /* and a list holds so many */
};

const void *summary_kernel(int width);
const void *choose_kernel(int width);
const void *partition_kernel(int width);

/* ---- seek.cu, scatter.cu: a row to any number of blocks, each of which takes a span ---- */

enum { SPAN_THREADS = 256, MOST_SPANS = 1 << 14, FEW_SPANS = 16, TILE = 4096 };
enum { SORT_BITS = 8, SORT_DIGITS = 1 << SORT_BITS, SEEK_BITS = 11, SEEK_DIGITS = 1 << SEEK_BITS };

/* The search for one row's pivot. It starts as zeros. */
struct seek {
    unsigned long long counts[SEEK_DIGITS];
    unsigned long long pivot; /* the key's digits so far */
    unsigned long long below; /* elements less than any key with those */
    unsigned arrived;         /* blocks */
};

/* Rows in scratch. With NULL values, it stands for x as a source and for the outputs as a target.
 */
struct buffer {
    char *values, *indices;
    int64_t pitch; /* elements */
};

struct radix_work {
    struct rows rows;
    struct buffer from, to;
    int64_t length, span; /* of the source */
    uint32_t spans;
    uint32_t shift, bits; /* of the digit */
    struct seek *seeks;   /* if set, a scatter's digit is the side of the pivot instead */
    unsigned long long *counts;
    /* With no values to output, keys move in their place, and lose the half that is done with. */
    bool as_keys, halved;
};

const void *seek_kernel(int width);
const void *count_kernel(int width);
const void *scan_kernel(void);
const void *scatter_kernel(int width, bool wide_indices);

/* ---- moe.cu ---- */

struct matrix {
    char *at;
    int64_t pitch, step; /* bytes */
    uint32_t type;
};

struct moe_work {
    struct matrix logits, bias, weights, ids;
    int64_t tokens;
    int32_t experts, k, groups, top_groups, group_size;
    bool sigmoid, renormalize;
    float scale;
    uint32_t lanes_log2, group_lanes_log2; /* in registers */
    uint32_t *spill;                       /* else: NULL, or scratch in place of shared memory */
};

const void *moe_register_kernel(int lane_share);
const void *moe_memory_kernel(void);

#ifdef __cplusplus
}
#endif
#endif
