/* Splits attention into parts. Each batch entry gets the kernel, the blocks and the chunks that
 * suit its own queries and keys, so one call mixes prefill and decoding.
 *
 * One task takes a block through all its chunks, unless the block is so much of the call that the
 * other tasks might wait for it. The tasks then share its chunks, with the same result. */
#include "call.h"

#include <stdlib.h>
#include <string.h>

enum { BLOCKS_PER_TASK = 16 }; /* a block is shared if a task's time holds fewer like it */
enum { DECODE_PARTS = 4 };     /* an entry with enough keys is decoded in at least so many */
enum { SHORTEST_CHUNK = 256, SHORTEST_PREFILL_CHUNK = 512 }; /* keys */
enum { FEW_ROWS = 8 }; /* up to so many, reading the keys takes longer than the products */

static int64_t tasks_worth(const struct attention *call, double cost) {
    enum { PRODUCTS_TO_BYTE = 4 }; /* this many products take as long as moving one byte */
    const double bytes = cost / PRODUCTS_TO_BYTE;
    return tasks_for(call->job, bytes < 0x1p60 ? (int64_t)bytes : (int64_t)1 << 60);
}

static int64_t length_of(opdock_key_range range) {
    return range.end - range.first;
}

/* Whether a few keys of neighbouring heads lie closer together than one head's keys do, as in
 * pages. Decoding those heads together then reads memory in longer runs. */
static bool heads_are_close(const opdock_attention_plan *plan) {
    enum { LONG_RUN_BYTES = 64 << 10 };
    return llabs(plan->k.head) < llabs(plan->k.row) ||
           (plan->paged && llabs(plan->k.head) < least_of(llabs(plan->k.batch), LONG_RUN_BYTES));
}

/* The most key heads that a block of decode may have. They must share the mask, or the keys that it
 * drops would depend on the block. */
static int64_t most_block_heads(const struct attention *call, int64_t rows, int64_t keys) {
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

/* Chooses the kernel, blocks and chunks of an entry whose sizes and span are set. */
static void cut(const struct attention *call, struct entry *entry) {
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

static struct entry entry_with(const struct attention *call, int64_t batch, int64_t batches,
                               opdock_attention_entry sizes) {
    return (struct entry){.batch = batch,
                          .batches = batches,
                          .sizes = sizes,
                          .span = {opdock_visible_keys(call->plan, sizes, 0).first,
                                   opdock_visible_keys(call->plan, sizes, sizes.queries - 1).end}};
}

/* ---- From the shapes ---- */

struct entry fullest_entry(const struct attention *call) {
    const opdock_attention_plan *plan = call->plan;
    struct entry entry = entry_with(call, 0, plan->ragged ? 1 : plan->batches,
                                    (opdock_attention_entry){0, plan->queries, plan->keys});
    cut(call, &entry);
    return entry;
}

/* Whether the mask's rows are so few that the plan can afford to look at them. */
static bool trims_by_mask(const opdock_attention_plan *plan) {
    return plan->mask.arg && !plan->mask.head && (!plan->mask.row || plan->queries <= FEW_ROWS);
}

static bool entries_are_alike(const opdock_attention_plan *plan) {
    return !plan->ragged && !plan->kv_len.arg && !(trims_by_mask(plan) && plan->mask.batch);
}

static void make_room_for(struct attention *call, const struct kernel *kernel) {
    const opdock_attention_plan *plan = call->plan;
    const int64_t heads = kernel == call->kernels.decode ? plan->key_heads : 1;
    const int64_t rows = least_of(heads * plan->queries * plan->group, kernel->block_rows);
    call->task_bytes = most_of(call->task_bytes, kernel->workspace_bytes(plan, rows));
    call->partial_bytes = most_of(call->partial_bytes, kernel->partial_bytes(plan, rows));
}

/* A block that finds no room here is left to one task. */
static int64_t shared_bytes(const struct attention *call, const struct entry *fullest) {
    enum { MOST_BYTES = 8 << 20, MORE_PER_TASK = 512 << 10 };
    const opdock_attention_plan *plan = call->plan;
    const int64_t most = MOST_BYTES + call->tasks * MORE_PER_TASK;
    const int64_t most_blocks = BLOCKS_PER_TASK * call->tasks;
    if (call->tasks == 1 || plan->keys <= SHORTEST_CHUNK)
        return 0;
    /* An entry with fewer keys may have shorter chunks. */
    int64_t chunks = divide_up(plan->keys, SHORTEST_PREFILL_CHUNK);
    int64_t blocks = most_blocks;
    int64_t partial_bytes = call->partial_bytes;
    if (!plan->ragged && fullest->kernel == call->kernels.decode) {
        const int64_t rows = plan->queries * plan->group;
        chunks = most_of(fullest->chunks, DECODE_PARTS);
        blocks =
            least_of(blocks_in(fullest), most_blocks * most_block_heads(call, rows, plan->keys));
        partial_bytes = fullest->kernel->partial_bytes(plan, rows);
    } else if (!plan->ragged) {
        blocks = plan->key_heads * fullest->row_blocks < most_blocks
                     ? least_of(blocks_in(fullest), most_blocks)
                     : 0;
    }
    const double bytes = (double)blocks * (LINE_BYTES + (double)chunks * (double)partial_bytes);
    return bytes < (double)most ? (int64_t)bytes : most;
}

const char *attention_plan(struct attention *call) {
    const opdock_attention_plan *plan = call->plan;
    if (!plan->queries || !plan->group || (!plan->batches && !plan->ragged))
        return NULL;
    if (plan->batches > INT64_C(1) << 50 || plan->keys > INT64_C(1) << 62)
        return "its scratch would be too large to address";
    const struct kernel *paired = call->kernels.prefill_bf16;
    call->fewest_prefill_rows = (paired ? paired : call->kernels.prefill)->fewest_rows;
    const struct entry fullest = fullest_entry(call);
    if (plan->ragged || fullest.kernel == call->kernels.decode)
        make_room_for(call, call->kernels.decode);
    if (plan->ragged || fullest.kernel != call->kernels.decode) {
        make_room_for(call, call->kernels.prefill);
        if (paired)
            make_room_for(call, paired);
    }
    call->task_bytes += LINE_BYTES + call->partial_bytes;
    const double parts = (double)blocks_in(&fullest) * (double)fullest.chunks;
    /* In a ragged call, each query may have keys of its own to read. */
    call->tasks = tasks_worth(call, fullest.cost * (plan->ragged ? FEW_ROWS : 1));
    if (!plan->ragged && parts < (double)call->tasks)
        call->tasks = (int64_t)parts;
    const int64_t entries = entries_are_alike(plan) ? 1 : plan->batches + 2;
    call->entries_bytes = round_up(entries * (int64_t)sizeof(struct entry), LINE_BYTES);
    call->shared_bytes = shared_bytes(call, &fullest);
    call->scratch_bytes = call->entries_bytes + call->tasks * call->task_bytes + call->shared_bytes;
    return NULL;
}

/* ---- From the lengths, offsets and mask ---- */

/* Drops the keys at both ends that the mask hides from every query, in ever smaller steps. */
static void trim_by_mask(const struct attention *call, struct entry *entry) {
    const opdock_heads *mask = &call->plan->mask;
    const char *row = address_of(mask, entry->batch, 0, 0);
    const int64_t rows = mask->row ? entry->sizes.queries : 1;
    mask_scanner *scan = call->kernels.scan_mask;
    opdock_key_range *span = &entry->span;
    int64_t offsets[FEW_ROWS];
    for (int64_t i = 0; i < rows; i++)
        offsets[i] = i * mask->row;
    for (int64_t step = 1024; step >= 16; step /= 8) {
        while (length_of(*span) >= step &&
               scan(mask, row + (span->end - step) * mask->column, offsets, rows, step) == HIDDEN)
            span->end -= step;
        while (length_of(*span) >= step &&
               scan(mask, row + span->first * mask->column, offsets, rows, step) == HIDDEN)
            span->first += step;
    }
}

static void add_entry(struct attention *call, int64_t batch, int64_t batches,
                      opdock_attention_entry sizes, bool is_padding) {
    if (!sizes.queries)
        return;
    struct entry *entry = &call->entries[call->entry_count++];
    *entry = entry_with(call, batch, batches, sizes);
    entry->is_padding = is_padding;
    if (trims_by_mask(call->plan))
        trim_by_mask(call, entry);
    cut(call, entry);
}

static opdock_attention_entry sizes_of(const opdock_attention_plan *plan, int64_t batch) {
    return opdock_entry_of(plan, plan->kv_len.arg ? plan->kv_len.arg->first : NULL, NULL, batch);
}

/* An offset below an earlier one counts as that one, so no two entries share a row. */
static void add_ragged_entries(struct attention *call) {
    const opdock_attention_plan *plan = call->plan;
    const char *offsets = plan->q_offsets.arg->first;
    int64_t done = opdock_query_offset(plan, offsets, 0);
    add_entry(call, 0, 1, (opdock_attention_entry){0, done, 0}, true);
    for (int64_t batch = 0; batch < plan->batches; batch++) {
        const int64_t end = most_of(opdock_query_offset(plan, offsets, batch + 1), done);
        add_entry(call, batch, 1,
                  (opdock_attention_entry){done, end - done, sizes_of(plan, batch).keys}, false);
        done = end;
    }
    add_entry(call, 0, 1, (opdock_attention_entry){done, plan->queries - done, 0}, true);
}

/* Gives the entry's blocks their slots, if they fit in what is left from `*free` on. */
static void share_chunks(const struct attention *call, struct entry *entry, char **free) {
    const char *end = (char *)call->job->scratch + call->scratch_bytes;
    const int64_t blocks = blocks_in(entry);
    entry->partial_bytes = entry->kernel->partial_bytes(
        call->plan,
        entry->block_heads * least_of(entry->sizes.queries * call->plan->group, entry->block_rows));
    if (entry->chunks > ((end - *free) / blocks - LINE_BYTES) / entry->partial_bytes)
        return;
    entry->parts = entry->chunks;
    entry->shared = *free;
    entry->slot_bytes = LINE_BYTES + entry->chunks * entry->partial_bytes;
    for (int64_t i = 0; i < blocks; i++, *free += entry->slot_bytes)
        memset(*free, 0, sizeof(int64_t));
}

/* Gives a block of decode as many key heads as still leaves parts for every task. `cost` is the
 * whole call's. */
static void join_heads(const struct attention *call, struct entry *entry, double cost) {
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

void attention_split(struct attention *call) {
    const opdock_attention_plan *plan = call->plan;
    const int64_t alike = entries_are_alike(plan) ? plan->batches : 1;
    call->entries = call->job->scratch;
    if (plan->ragged)
        add_ragged_entries(call);
    for (int64_t batch = 0; batch < plan->batches && !plan->ragged; batch += alike)
        add_entry(call, batch, alike, sizes_of(plan, batch), false);
    struct entry *end = call->entries + call->entry_count;
    double cost = 0;
    for (const struct entry *entry = call->entries; entry < end; entry++)
        cost += entry->cost;
    if (call->tasks > 1)
        call->tasks = least_of(call->tasks, tasks_worth(call, cost));
    const double longest = cost / (double)(BLOCKS_PER_TASK * call->tasks);
    char *free = (char *)call->job->scratch + call->scratch_bytes - call->shared_bytes;
    for (struct entry *entry = call->entries; entry < end; entry++) {
        if (entry->kernel == call->kernels.decode)
            join_heads(call, entry, cost);
        const int64_t blocks = blocks_in(entry);
        if (call->tasks > 1 && entry->chunks > 1 && entry->cost > longest * (double)blocks)
            share_chunks(call, entry, &free);
        entry->first_part = call->parts;
        call->parts += blocks * entry->parts;
    }
    call->tasks = least_of(call->tasks, call->parts);
}
