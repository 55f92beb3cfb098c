/* An attention call, as plan.c splits it into parts and schedule.c runs them. */
#ifndef OPDOCK_CPU_ATTENTION_CALL_H
#define OPDOCK_CPU_ATTENTION_CALL_H

#include "kernels.h"

enum { DECODE_PARTS = 4 }; /* an entry with enough keys is decoded in at least so many */
enum { SHORTEST_CHUNK = 256, SHORTEST_PREFILL_CHUNK = 512 }; /* keys */
enum { FEW_ROWS = 8 }; /* up to so many, reading the keys takes longer than the products */

struct attention_kernels {
    const struct kernel *decode, *prefill;
    const struct kernel *prefill_bf16; /* optional; `prefill` takes the blocks that it declines */
    mask_scanner *scan_mask;
};

/* A batch entry, or all of them where they are alike. Each has `head_blocks` times `row_blocks`
 * blocks. A block is `parts` parts: one, or one for each chunk if the tasks share its chunks. */
struct entry {
    int64_t batch, batches;
    opdock_attention_entry sizes;
    opdock_key_range span; /* no query sees a key outside it */
    bool is_padding;
    const struct kernel *kernel;
    int64_t block_heads, head_blocks, block_rows, row_blocks, chunk_keys;
    int64_t chunks; /* the most in a block */
    double cost;    /* in multiply-adds */
    int64_t parts, first_part;
    /* Where the tasks share chunks, each block has a slot in `shared`: a cache line that counts its
     * finished chunks, and then their partial results. */
    char *shared;
    int64_t partial_bytes, slot_bytes;
};

static inline int64_t blocks_in(const struct entry *entry) {
    return entry->batches * entry->head_blocks * entry->row_blocks;
}

/* The scratch holds the entries, then an area for each task, and then the shared slots. A task's
 * area is a cache line for its queue, a partial result, and the kernel's workspace. */
struct attention {
    const opdock_job *job;
    const opdock_attention_plan *plan;
    struct attention_kernels kernels;
    int64_t fewest_prefill_rows, tasks;
    int64_t entries_bytes, task_bytes, partial_bytes, shared_bytes, scratch_bytes;
    /* These depend on the lengths, offsets and mask. */
    struct entry *entries;
    int64_t entry_count, parts;
};

static inline int64_t length_of(opdock_key_range range) {
    return range.end - range.first;
}

/* ---- cut.c ---- */

/* Chooses the kernel, blocks and chunks of an entry whose sizes and span are set. */
void cut_entry(const struct attention *call, struct entry *entry);
/* The most key heads that a block of decode may have. */
int64_t most_block_heads(const struct attention *call, int64_t rows, int64_t keys);
/* Gives a block of decode as many key heads as still leaves parts for every task. That does not
 * change the results. `cost` is the whole call's. */
void join_heads(const struct attention *call, struct entry *entry, double cost);

/* ---- plan.c ---- */

/* Sizes the scratch, from the shapes alone. Returns NULL, or the reason why the call cannot run. */
const char *attention_plan(struct attention *call);
/* Returns the entry that the shapes give, where every key is valid and no mask hides any. */
struct entry fullest_entry(const struct attention *call);
/* Reads the lengths and offsets, lists the entries in the scratch, and may lower `tasks`. */
void attention_split(struct attention *call);

/* ---- schedule.c ---- */

void attention_run(struct attention *call);

#endif
