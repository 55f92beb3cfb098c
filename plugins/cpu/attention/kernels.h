/* Between the threads of attention and its kernels.
 *
 * The query heads that share a key head are one matrix of rows, by position and then by head. Many
 * rows go in blocks, each through all of its keys; few go together, through a chunk of the keys.
 * Both cuts depend on the shapes alone, so the number of threads changes no bit. */
#ifndef OPDOCK_CPU_ATTENTION_KERNELS_H
#define OPDOCK_CPU_ATTENTION_KERNELS_H

#include "plugin.h"

#include <opdock/sdk/attention.h>

enum { MOST_BLOCK_ROWS = 128, FEW_ROWS = 8, CHUNK_KEYS = 1024 };

/* Some rows of one key head. Past `count`, the last is repeated. */
struct block {
    const opdock_attention_plan *plan;
    const char *k, *v, *mask;
    int64_t valid; /* keys */
    int32_t count;
    const char *q[MOST_BLOCK_ROWS];
    char *out[MOST_BLOCK_ROWS];
    int64_t mask_offsets[MOST_BLOCK_ROWS];
    int64_t seen[MOST_BLOCK_ROWS]; /* keys; never fewer than the row before */
    /* A score is multiplied by `before` and masked. Its weight is 2 to the power of `after` times
     * its distance from the greatest. */
    double before, after;
    char *room; /* the task's scratch */
};

struct many_kernel {
    int32_t block_rows;
    int64_t (*room_bytes)(const opdock_attention_plan *plan);
    /* False, with nothing written, for values that it cannot keep to the contract. */
    bool (*run)(const struct block *block);
};

/* A chunk leaves a partial result: for each row, `value_depth` + 2 numbers. */
struct few_kernel {
    int64_t (*room_bytes)(const opdock_attention_plan *plan);
    void (*run)(const struct block *block, int64_t first_key, void *partial);
    /* Adds up the partial results, which are adjacent, and writes the output. */
    void (*join)(const struct block *block, const void *partials);
};

struct attention_kernels {
    const struct few_kernel *few;
    const struct many_kernel *many;
    const struct many_kernel *paired; /* optional: for bf16, tried before `many` */
};

/* ---- work.c ---- */

struct attention {
    const opdock_job *job;
    struct attention_kernels kernels;
    opdock_attention_plan plan;
    int64_t heads, rows; /* key heads in all batch entries, and the rows of each */
    int64_t parts;       /* blocks or chunks of each head */
    int64_t tasks, task_bytes, partial_bytes, scratch_bytes;
    int64_t next; /* the part that a task will take; atomic */
};

static inline bool has_few_rows(const struct attention *call) {
    return call->rows <= FEW_ROWS;
}

/* NULL, or why it cannot run. */
const char *attention_plan(struct attention *call, const opdock_job *job,
                           struct attention_kernels kernels);
void attention_run(struct attention *call);

#endif
