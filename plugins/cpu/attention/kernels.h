/* The interface between attention's scheduler and its kernels.
 *
 * The query heads that share a key head form one matrix of rows, ordered by position and then by
 * head. A kernel takes a block of those rows through one chunk of their keys, which leaves a
 * partial result, and merges a block's partial results in order. The decode kernel is for few rows,
 * and the prefill kernel for many. A head's rows and keys are cut without regard to the threads, so
 * results are bitwise equal at any thread count. */
#ifndef OPDOCK_CPU_ATTENTION_KERNELS_H
#define OPDOCK_CPU_ATTENTION_KERNELS_H

#include "plugin.h"

#include <opdock/sdk/attention.h>

enum { MAX_BLOCK_ROWS = 128, MAX_DECODE_BLOCK = 64 }; /* in all of a block's key heads */

/* A block of query rows of one key head, or for decode, all the rows of several. Up to the kernel's
 * `row_multiple`, entries past `count` repeat the last row. */
struct block {
    const opdock_attention_plan *plan;
    int64_t batch, key_head;         /* the first */
    int64_t first_row;               /* among all rows of the key head in q */
    bool is_padding;                 /* the rows of a ragged call that belong to no entry */
    const char *k, *v;               /* the key head in its batch entry, or in page 0 */
    const char *mask;                /* the batch entry's, or NULL */
    opdock_key_range span;           /* no row sees a key outside it */
    int32_t heads, head_rows, count; /* key heads, the rows of each, and all rows */
    const char *q[MAX_BLOCK_ROWS];
    char *out[MAX_BLOCK_ROWS];
    int64_t mask_offsets[MAX_BLOCK_ROWS];
    /* The keys that `causal` and `window` let each row see. Neither end falls within a head. */
    opdock_key_range visible[MAX_BLOCK_ROWS];
    /* With softcap, a dot product is first multiplied by `cap_scale` and replaced by its tanh. A
     * score is multiplied by `score_scale` and then masked. Its weight is
     * 2^(exp2_scale * (score - the row's maximum)). */
    double cap_scale, score_scale, exp2_scale;
    char *scratch; /* the kernel's workspace, which lasts from `start` to `finish` */
};

struct kernel {
    int32_t block_rows;  /* the most in a block */
    int32_t fewest_rows; /* of a key head, from which a prefill kernel is faster than decode */
    int32_t row_multiple;
    int32_t chunk_keys; /* the most in a chunk, whose sums are in the kernel's own type */
    int64_t (*workspace_bytes)(const opdock_attention_plan *plan, int64_t rows);
    int64_t (*partial_bytes)(const opdock_attention_plan *plan, int64_t rows);
    /* Reads the queries. Returns false for a block on which it would not be accurate enough. */
    bool (*start)(const struct block *block);
    void (*attend)(const struct block *block, opdock_key_range chunk, void *partial);
    void (*merge)(const struct block *block, const void *partial);
    /* Writes the output from the merged chunks, or if there are none, from `partial`. Returns false
     * if that output is not accurate enough. */
    bool (*finish)(const struct block *block, void *partial);
    uint32_t features;       /* that it needs beyond its instruction set */
    bool (*permitted)(void); /* optional: asks the system for the right to run it */
};

/* ---- mask.c, once for each instruction set ---- */

/* What a part of a mask does: it hides every score, changes none, or neither. */
enum cover { HIDDEN, CLEAR, MIXED };

/* Looks at `count` columns from `at` on, in the rows at `offsets` from it. */
typedef enum cover mask_scanner(const opdock_heads *mask, const char *at, const int64_t *offsets,
                                int64_t rows, int64_t count);
mask_scanner scan_mask_portable, scan_mask_avx2, scan_mask_avx512;

static inline char *address_of(const opdock_heads *tensor, int64_t batch, int64_t head,
                               int64_t row) {
    return (char *)((uintptr_t)tensor->arg->first +
                    (uintptr_t)(batch * tensor->batch + head * tensor->head + row * tensor->row));
}

#endif
