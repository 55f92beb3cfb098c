/* Splits attention into parts and schedules them. Tasks take parts dynamically, since the cost of a
 * causal block grows with its keys. */
#include "kernels.h"

#include <math.h>

static int64_t tasks_worth(const struct attention *call) {
    enum { PRODUCTS_TO_BYTE = 4 }; /* this many products take as long as moving one byte */
    const opdock_attention_plan *plan = &call->plan;
    const double products = (double)call->heads * (double)(call->rows + MAX_DECODE_ROWS) *
                            (double)plan->keys * (double)(plan->depth + plan->value_depth);
    const double bytes = products / PRODUCTS_TO_BYTE;
    return tasks_for(call->job, bytes < 0x1p60 ? (int64_t)bytes : (int64_t)1 << 60);
}

const char *attention_plan(struct attention *call, const opdock_job *job,
                           struct attention_kernels kernels) {
    *call = (struct attention){.job = job, .kernels = kernels, .plan = opdock_plan_attention(job)};
    const opdock_attention_plan *plan = &call->plan;
    if (!plan->out.arg->count)
        return NULL;
    call->heads = plan->batches * plan->key_heads;
    call->rows = plan->group * plan->queries;
    if (is_decode(call)) {
        call->parts = plan->keys ? divide_up(plan->keys, CHUNK_KEYS) : 1;
        call->task_bytes = kernels.decode->workspace_bytes(plan);
        call->partial_bytes =
            call->rows * (plan->value_depth + 2) * (plan->type == OPDOCK_F64 ? 8 : 4);
    } else {
        call->parts = divide_up(call->rows, kernels.prefill->block_rows);
        call->task_bytes = kernels.prefill->workspace_bytes(plan);
        if (kernels.prefill_bf16 && kernels.prefill_bf16->workspace_bytes(plan) > call->task_bytes)
            call->task_bytes = kernels.prefill_bf16->workspace_bytes(plan);
    }
    if ((double)call->heads * (double)call->parts * (double)(call->partial_bytes + 1) > 0x1p62)
        return "its scratch would be too large to address";
    call->tasks = least_of(tasks_worth(call), call->heads * call->parts);
    call->scratch_bytes =
        call->tasks * call->task_bytes + call->heads * call->parts * call->partial_bytes;
    return NULL;
}

static char *address_of(opdock_heads tensor, int64_t batch, int64_t head, int64_t row) {
    return (char *)((uintptr_t)tensor.arg->first +
                    (uintptr_t)(batch * tensor.batch + head * tensor.head + row * tensor.row));
}

/* The scale is folded into the exponent's factor at no cost, unless it is extreme, not positive, or
 * a mask is added to the scores. */
static void start_block(struct block *block, const struct attention *call, int64_t task) {
    const opdock_attention_plan *plan = &call->plan;
    const bool folds = plan->scale > 0x1p-60 && plan->scale < 0x1p60 &&
                       (!plan->mask.arg || plan->mask.arg->type == OPDOCK_BOOL);
    block->plan = plan;
    block->score_scale = folds ? 1 : plan->scale;
    block->exp2_scale = folds ? plan->scale * M_LOG2E : M_LOG2E;
    block->scratch = (char *)call->job->scratch + task * call->task_bytes;
}

static void find_rows(struct block *block, const struct attention *call, int64_t head,
                      int64_t first, int32_t max_rows) {
    const opdock_attention_plan *plan = &call->plan;
    const int64_t batch = head / plan->key_heads;
    const int64_t key_head = head % plan->key_heads;
    block->k = address_of(plan->k, batch, key_head, 0);
    block->v = address_of(plan->v, batch, key_head, 0);
    block->mask = plan->mask.arg ? address_of(plan->mask, batch, 0, 0) : NULL;
    block->valid = plan->kv_len.arg
                       ? opdock_valid_keys_at(plan, address_of(plan->kv_len, batch, 0, 0))
                       : plan->keys;
    block->count = (int32_t)least_of(max_rows, call->rows - first);
    int64_t query = first / plan->group;
    int64_t member = first % plan->group;
    for (int32_t i = 0; i < max_rows; i++) {
        const int64_t query_head = key_head * plan->group + member;
        block->q[i] = address_of(plan->q, batch, query_head, query);
        block->out[i] = address_of(plan->out, batch, query_head, query);
        block->mask_offsets[i] = query_head * plan->mask.head + query * plan->mask.row;
        block->visible[i] = opdock_seen_keys(plan, block->valid, query);
        if (i + 1 < block->count && ++member == plan->group) {
            member = 0;
            query++;
        }
    }
}

static int64_t next_part(struct attention *call) {
    return __atomic_fetch_add(&call->next, 1, __ATOMIC_RELAXED);
}

/* A head's last blocks go first, so that the short ones are left to balance the load. */
static void run_blocks(void *argument, int64_t task) {
    struct attention *call = argument;
    const struct attention_kernels *kernels = &call->kernels;
    const int32_t rows = kernels->prefill->block_rows;
    struct block block;
    start_block(&block, call, task);
    for (int64_t part = next_part(call); part < call->heads * call->parts; part = next_part(call)) {
        find_rows(&block, call, part / call->parts, (call->parts - 1 - part % call->parts) * rows,
                  rows);
        if (!kernels->prefill_bf16 || !kernels->prefill_bf16->run(&block))
            kernels->prefill->run(&block);
    }
}

static char *partial_of(const struct attention *call, int64_t part) {
    return (char *)call->job->scratch + call->tasks * call->task_bytes + part * call->partial_bytes;
}

static void run_chunks(void *argument, int64_t task) {
    struct attention *call = argument;
    struct block block;
    start_block(&block, call, task);
    for (int64_t part = next_part(call); part < call->heads * call->parts; part = next_part(call)) {
        const int64_t first_key = part % call->parts * CHUNK_KEYS;
        find_rows(&block, call, part / call->parts, 0, MAX_DECODE_ROWS);
        if (first_key < block.visible[block.count - 1])
            call->kernels.decode->run(&block, first_key, partial_of(call, part));
        if (call->parts == 1)
            call->kernels.decode->combine(&block, partial_of(call, part));
    }
}

static void combine_chunks(void *argument, int64_t task) {
    struct attention *call = argument;
    struct block block;
    start_block(&block, call, task);
    for (int64_t head = next_part(call); head < call->heads; head = next_part(call)) {
        find_rows(&block, call, head, 0, MAX_DECODE_ROWS);
        call->kernels.decode->combine(&block, partial_of(call, head * call->parts));
    }
}

void attention_run(struct attention *call) {
    const opdock_cpu *cpu = opdock_cpu_of(call->job);
    cpu->parallel_for(call->job, call->tasks, is_decode(call) ? run_chunks : run_blocks, call);
    call->next = 0;
    if (is_decode(call) && call->parts > 1)
        cpu->parallel_for(call->job, least_of(call->tasks, call->heads), combine_chunks, call);
}
