/* Runs attention's parts. Each task has a queue of consecutive parts, which mostly read the same
 * keys. Parts differ in cost, so a task that has emptied its queue takes from the others'. */
#include "call.h"

#include <math.h>

/* The scale is folded into the exponent's factor at no cost, unless it is extreme, not positive, or
 * a mask is added to the scores. */
static void set_scales(struct block *block, const opdock_attention_plan *plan) {
    const bool caps = plan->softcap != 0;
    const double scale = caps ? plan->softcap : plan->scale;
    const bool folds = scale > 0x1p-60 && scale < 0x1p60 &&
                       (!plan->mask.arg || plan->mask.arg->type == OPDOCK_BOOL);
    block->cap_scale = caps ? plan->scale / plan->softcap : 0;
    block->score_scale = folds ? 1 : scale;
    block->exp2_scale = folds ? scale * M_LOG2E : M_LOG2E;
}

/* Lists the rows from `first` on of each of the block's key heads, and finds their keys. */
static void find_rows(struct block *block, const struct entry *entry, int64_t first) {
    const opdock_attention_plan plan = *block->plan;
    const int64_t rows = least_of(entry->block_rows, entry->sizes.queries * plan.group - first);
    const int64_t count = block->heads * rows;
    const int64_t filled = round_up(count, entry->kernel->row_multiple);
    const char *q = address_of(&plan.q, block->batch, 0, entry->sizes.first_query);
    char *out = address_of(&plan.out, block->batch, 0, entry->sizes.first_query);
    int64_t group_start = block->key_head * plan.group;
    int64_t query = first / plan.group;
    int64_t member = first % plan.group;
    const int64_t start =
        most_of(opdock_visible_keys(&plan, entry->sizes, query).first, entry->span.first);
    for (int64_t i = 0; i < filled; i++) {
        const int64_t head = group_start + member;
        block->q[i] = q + head * plan.q.head + query * plan.q.row;
        block->out[i] = out + head * plan.out.head + query * plan.out.row;
        block->mask_offsets[i] = head * plan.mask.head + query * plan.mask.row;
        block->visible[i] = opdock_visible_keys(&plan, entry->sizes, query);
        if (i + 1 >= count || ++member < plan.group)
            continue;
        member = 0;
        if (++query == entry->sizes.queries) {
            query = 0;
            group_start += plan.group;
        }
    }
    const int64_t end =
        least_of(opdock_visible_keys(&plan, entry->sizes, query).end, entry->span.end);
    block->span = (opdock_key_range){start, most_of(start, end)};
    block->first_row = entry->sizes.first_query * plan.group + first;
    block->head_rows = (int32_t)rows;
    block->count = (int32_t)count;
}

/* In a causal call a head's last blocks go first, so that the short ones are left to balance the
 * load. */
static void find_block(struct block *block, const struct entry *entry, int64_t index) {
    const opdock_attention_plan *plan = block->plan;
    const int64_t heads = index / entry->row_blocks;
    const int64_t row_block = index % entry->row_blocks;
    block->batch = entry->batch + heads / entry->head_blocks;
    block->key_head = heads % entry->head_blocks * entry->block_heads;
    block->heads = (int32_t)least_of(entry->block_heads, plan->key_heads - block->key_head);
    block->is_padding = entry->is_padding;
    block->k = address_of(&plan->k, plan->paged ? 0 : block->batch, block->key_head, 0);
    block->v = address_of(&plan->v, plan->paged ? 0 : block->batch, block->key_head, 0);
    block->mask = plan->mask.arg ? address_of(&plan->mask, block->batch, 0, 0) : NULL;
    find_rows(block, entry,
              (plan->causal ? entry->row_blocks - 1 - row_block : row_block) * entry->block_rows);
}

static opdock_key_range chunk_from(const struct block *block, int64_t first, int64_t chunk_keys) {
    return (opdock_key_range){first, first + least_of(chunk_keys, block->span.end - first)};
}

/* Takes the block through all its chunks. Returns false if the kernel declines it. */
static bool run_whole(const struct kernel *kernel, const struct block *block, int64_t chunk_keys,
                      void *partial) {
    const opdock_key_range span = block->span;
    if (!kernel->start(block))
        return false;
    if (length_of(span) <= chunk_keys) {
        kernel->attend(block, span, partial);
    } else {
        for (int64_t first = span.first; first < span.end; first += chunk_keys) {
            kernel->attend(block, chunk_from(block, first, chunk_keys), partial);
            kernel->merge(block, partial);
        }
    }
    return kernel->finish(block, partial);
}

/* The task that ends a block's last chunk merges them all. Returns false, to one task, if the
 * kernel declines the block. */
static bool run_chunk(const struct entry *entry, const struct block *block, int64_t chunk,
                      char *slot, void *partial) {
    const struct kernel *kernel = entry->kernel;
    const int64_t chunks = divide_up(length_of(block->span), entry->chunk_keys);
    char *partials = slot + LINE_BYTES;
    if (chunks <= 1)
        return chunk > 0 || run_whole(kernel, block, entry->chunk_keys, partial);
    if (chunk >= chunks || !kernel->start(block))
        return chunk > 0;
    kernel->attend(
        block, chunk_from(block, block->span.first + chunk * entry->chunk_keys, entry->chunk_keys),
        partials + chunk * entry->partial_bytes);
    if (__atomic_add_fetch((int64_t *)slot, 1, __ATOMIC_ACQ_REL) < chunks)
        return true;
    for (int64_t i = 0; i < chunks; i++)
        kernel->merge(block, partials + i * entry->partial_bytes);
    return kernel->finish(block, partial);
}

static const struct entry *entry_of_part(const struct attention *call, int64_t part) {
    const struct entry *entry = call->entries;
    for (int64_t count = call->entry_count; count > 1; count -= count / 2)
        if (entry[count / 2].first_part <= part)
            entry += count / 2;
    return entry;
}

static void run_part(const struct attention *call, struct block *block, int64_t part,
                     void *partial) {
    const struct entry *entry = entry_of_part(call, part);
    const struct kernel *in_f32 = call->kernels.prefill;
    const int64_t index = (part - entry->first_part) / entry->parts;
    find_block(block, entry, index);
    const bool done = entry->shared
                          ? run_chunk(entry, block, (part - entry->first_part) % entry->parts,
                                      entry->shared + index * entry->slot_bytes, partial)
                          : run_whole(entry->kernel, block, entry->chunk_keys, partial);
    if (!done)
        run_whole(in_f32, block, in_f32->chunk_keys, partial);
}

struct queue {
    int64_t next, end; /* `next` is atomic */
};

static struct queue *queue_of(const struct attention *call, int64_t task) {
    return (struct queue *)((char *)call->job->scratch + call->entries_bytes +
                            task * call->task_bytes);
}

static void run_task(void *argument, int64_t task) {
    const struct attention *call = argument;
    char *partial = (char *)queue_of(call, task) + LINE_BYTES;
    struct block block;
    block.plan = call->plan;
    block.scratch = partial + call->partial_bytes;
    set_scales(&block, call->plan);
    for (int64_t i = 0; i < call->tasks; i++) {
        struct queue *queue = queue_of(call, (task + i) % call->tasks);
        while (__atomic_load_n(&queue->next, __ATOMIC_RELAXED) < queue->end) {
            const int64_t part = __atomic_fetch_add(&queue->next, 1, __ATOMIC_RELAXED);
            if (part < queue->end)
                run_part(call, &block, part, partial);
        }
    }
}

void attention_run(struct attention *call) {
    attention_split(call);
    const int64_t each = divide_up(call->parts, call->tasks);
    for (int64_t task = 0; task < call->tasks; task++)
        *queue_of(call, task) =
            (struct queue){task * each, least_of((task + 1) * each, call->parts)};
    opdock_cpu_of(call->job)->parallel_for(call->job, call->tasks, run_task, call);
}
