/* Gives a batch entry the kernel, the blocks and the chunks that suit its own queries and keys. */
#include "call.h"

#include <stdlib.h>

/* Whether a few keys of neighbouring heads lie closer together than one head's keys do, as in
 * pages. Decoding those heads together then reads memory in longer runs. */
static bool heads_are_close(const opdock_attention_plan *plan) {
    enum { LONG_RUN_BYTES = 64 << 10 };
    return llabs(plan->k.head) < llabs(plan->k.row) ||
           (plan->paged && llabs(plan->k.head) < least_of(llabs(plan->k.batch), LONG_RUN_BYTES));
}

/* The heads must share the mask, or the keys that it drops would depend on the block. */
int64_t most_block_heads(const struct attention *call, int64_t rows, int64_t keys) {
    enum { FEW_KEYS = 32 }; /* with so few, setting up a block is much of its time */
    const opdock_attention_plan *plan = call->plan;
    return plan->mask.head || !(heads_are_close(plan) || keys <= FEW_KEYS)
               ? 1
               : least_of(plan->key_heads, call->kernels.decode->block_rows / rows);
}

/* Few key heads get shorter chunks. The rest of the batch has no say in that, so an entry decodes
 * to the same bits in any batch. */
static void cut_decode(const struct attention *call, struct entry *entry, int64_t keys) {
    const opdock_attention_plan *plan = call->plan;
    if (plan->key_heads < DECODE_PARTS && keys < entry->chunk_keys * DECODE_PARTS)
        entry->chunk_keys =
            least_of(round_up(most_of(keys * plan->key_heads / DECODE_PARTS, 1), SHORTEST_CHUNK),
                     entry->chunk_keys);
}

/* A call with few blocks gets shorter chunks, and if its keys are few too, smaller blocks. */
static void cut_prefill(const struct attention *call, struct entry *entry, int64_t rows,
                        int64_t keys) {
    enum { WANTED_PARTS = 32, FEWEST_PARTS = 8, SMALLEST_BLOCK = 32 };
    const int64_t heads = call->plan->key_heads * (call->plan->ragged ? 1 : call->plan->batches);
    const int64_t blocks = least_of(heads * divide_up(rows, entry->block_rows), WANTED_PARTS);
    const int64_t wanted = divide_up(keys, divide_up(WANTED_PARTS, blocks));
    if (blocks < WANTED_PARTS)
        entry->chunk_keys =
            least_of(round_up(wanted + !wanted, SHORTEST_PREFILL_CHUNK), entry->chunk_keys);
    const int64_t chunks = most_of(divide_up(keys, entry->chunk_keys), 1);
    if (chunks < FEWEST_PARTS && blocks * chunks < FEWEST_PARTS) {
        const int64_t even = divide_up(rows, divide_up(FEWEST_PARTS, heads * chunks));
        entry->block_rows = least_of(round_up(even, SMALLEST_BLOCK), entry->block_rows);
    }
}

void cut_entry(const struct attention *call, struct entry *entry) {
    enum { KEYS_PER_ROW = 8, SOFTMAX_FEATURES = 16 }; /* fixed costs, as so many of these */
    const opdock_attention_plan *plan = call->plan;
    const struct attention_kernels *kernels = &call->kernels;
    const int64_t queries = entry->sizes.queries;
    const int64_t rows = queries * plan->group;
    const int64_t spanned = length_of(entry->span);
    const int64_t keys = plan->window ? least_of(spanned, plan->window + MAX_BLOCK_ROWS) : spanned;
    const bool decodes = rows < call->fewest_prefill_rows;
    entry->kernel = decodes                 ? kernels->decode
                    : kernels->prefill_bf16 ? kernels->prefill_bf16
                                            : kernels->prefill;
    entry->block_rows = entry->kernel->block_rows;
    entry->chunk_keys = entry->kernel->chunk_keys;
    if (decodes)
        cut_decode(call, entry, keys);
    else
        cut_prefill(call, entry, rows, keys);
    entry->row_blocks = divide_up(rows, entry->block_rows);
    entry->block_heads = 1;
    entry->head_blocks = plan->key_heads;
    entry->chunks = most_of(divide_up(keys, entry->chunk_keys), 1);
    const int64_t typical =
        least_of(length_of(opdock_visible_keys(plan, entry->sizes, queries / 2)), keys);
    entry->cost = (double)(entry->batches * plan->key_heads) * (double)(rows + FEW_ROWS) *
                  (double)(typical + KEYS_PER_ROW) *
                  (double)(plan->depth + plan->value_depth + SOFTMAX_FEATURES);
    entry->parts = 1;
}

void join_heads(const struct attention *call, struct entry *entry, double cost) {
    enum { PARTS_PER_TASK = 2 };
    const int64_t heads = call->plan->key_heads;
    const double part = entry->cost / (double)(blocks_in(entry) * entry->chunks);
    const double affordable = cost / (double)(call->tasks * PARTS_PER_TASK) / part + 0.5;
    int64_t most =
        most_block_heads(call, entry->sizes.queries * call->plan->group, length_of(entry->span));
    if (call->tasks > 1 && affordable < (double)most)
        most = most_of((int64_t)affordable, 1);
    entry->head_blocks = divide_up(heads, most);
    entry->block_heads = divide_up(heads, entry->head_blocks);
    entry->head_blocks = divide_up(heads, entry->block_heads);
}
