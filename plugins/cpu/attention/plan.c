/* Sizes attention's scratch, and splits the call into parts. Each batch entry is cut by itself, so
 * one call mixes prefill and decoding.
 *
 * One task takes a block through all its chunks, unless the block is so much of the call that the
 * other tasks might wait for it. The tasks then share its chunks, with the same result. */
#include "call.h"

#include <string.h>

enum { BLOCKS_PER_TASK = 16 }; /* a block is shared if a task's time holds fewer like it */

static int64_t tasks_worth(const struct attention *call, double cost) {
    enum { PRODUCTS_TO_BYTE = 4 }; /* this many products take as long as moving one byte */
    const double bytes = cost / PRODUCTS_TO_BYTE;
    return tasks_for(call->job, bytes < 0x1p60 ? (int64_t)bytes : (int64_t)1 << 60);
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
    cut_entry(call, &entry);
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
    cut_entry(call, entry);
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
