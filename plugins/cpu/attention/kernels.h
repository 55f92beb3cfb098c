/* The interface between attention's scheduler and its kernels.
 *
 * The query heads that share a key head form one matrix of rows, ordered by position and then by
 * head. The prefill kernel takes a block of many rows through all their keys. The decode kernel
 * takes a few rows through one chunk of the keys. Both splits depend on the shapes alone, so
 * results are bitwise equal at any thread count. */
#ifndef OPDOCK_CPU_ATTENTION_KERNELS_H
#define OPDOCK_CPU_ATTENTION_KERNELS_H

#include "plugin.h"

#include <opdock/sdk/attention.h>

enum { MAX_BLOCK_ROWS = 128, MAX_DECODE_ROWS = 8, CHUNK_KEYS = 1024 };

/* A block of query rows of one key head. Entries past `count` repeat the last row. */
struct block {
    const opdock_attention_plan *plan;
    const char *k, *v, *mask;
    int64_t valid; /* how many keys this batch entry has */
    int32_t count;
    const char *q[MAX_BLOCK_ROWS];
    char *out[MAX_BLOCK_ROWS];
    int64_t mask_offsets[MAX_BLOCK_ROWS];
    /* The keys that each row sees; never fewer than the row before. */
    int64_t visible[MAX_BLOCK_ROWS];
    /* A score is multiplied by `score_scale` and then masked. Its weight is
     * 2^(exp2_scale * (score - the row's maximum)). */
    double score_scale, exp2_scale;
    char *scratch; /* this task's part of the call's scratch */
};

struct prefill_kernel {
    int32_t block_rows;
    int64_t (*workspace_bytes)(const opdock_attention_plan *plan);
    /* Returns false, with nothing written, for inputs on which it would not be accurate enough. */
    bool (*run)(const struct block *block);
};

/* Each chunk leaves a partial result: for each row, its maximum, its total and `value_depth`
 * sums. */
struct decode_kernel {
    int64_t (*workspace_bytes)(const opdock_attention_plan *plan);
    void (*run)(const struct block *block, int64_t first_key, void *partial);
    /* Combines the partial results, which are contiguous, and writes the output. */
    void (*combine)(const struct block *block, const void *partials);
};

struct attention_kernels {
    const struct decode_kernel *decode;
    const struct prefill_kernel *prefill;
    const struct prefill_kernel *prefill_bf16; /* optional: for bf16, and tried before `prefill` */
};

/* ---- schedule.c ---- */

struct attention {
    const opdock_job *job;
    struct attention_kernels kernels;
    opdock_attention_plan plan;
    int64_t heads, rows; /* key heads in all batch entries, and the rows of each */
    int64_t parts;       /* blocks of rows or chunks of keys, per head */
    int64_t tasks, task_bytes, partial_bytes, scratch_bytes;
    int64_t next; /* the next part for a task to take; atomic */
};

static inline bool is_decode(const struct attention *call) {
    return call->rows <= MAX_DECODE_ROWS;
}

/* Returns NULL, or the reason why the call cannot run. */
const char *attention_plan(struct attention *call, const opdock_job *job,
                           struct attention_kernels kernels);
void attention_run(struct attention *call);

#endif
