/* Lays out the buffers on which a case is timed, in memory of their own or in a pool. */
#include "bench/bench_buffers.h"

#include "bench/fill.h"

#include <stdlib.h>

enum {
    /* A block of this many random elements is repeated to fill a buffer. The sizes are prime, so
     * that rows differ. Long rows get a long block, since repeats within a row change the speed of
     * selection ops. */
    FILL_ELEMENTS = 262147,
    LONG_FILL_ELEMENTS = 16777259
};

opdock_status bench_buffers_create(opdock_context *context, struct ranks *ranks,
                                   const char *case_text, enum sample_divisor divisor,
                                   struct bench_buffers **buffers) {
    opdock_status status = OPDOCK_OK;
    *buffers = must(calloc((size_t)ranks->count, sizeof **buffers));
    for (int32_t rank = 0; rank < ranks->count && status == OPDOCK_OK; rank++) {
        struct bench_buffers *own = *buffers + rank;
        own->ranks = ranks;
        own->rank_count = ranks->count;
        own->device = ranks->members[rank].device;
        own->info = opdock_device_describe(own->device);
        own->divisor = divisor;
        status = opdock_case_parse(context, case_text, &own->parsed);
        if (status == OPDOCK_OK)
            ranks_set_comm(ranks, rank, own->parsed->op, own->parsed->args);
    }
    return status;
}

opdock_status bench_buffers_reserve_scratch(struct bench_buffers *buffers,
                                            const opdock_scope *scope) {
    const opdock_case *parsed = buffers->parsed;
    opdock_plan plan;
    opdock_status status = query_with_formats(buffers->device, parsed, parsed->args, scope, &plan);
    if (buffers->info->traits & OPDOCK_HOST_MEMORY)
        return status;
    for (struct bench_buffers *own = buffers; own < buffers + buffers->rank_count; own++) {
        void *larger = NULL;
        if (status == OPDOCK_OK && plan.scratch_bytes > own->workspace_bytes)
            status = opdock_allocate(own->device, plan.scratch_bytes, &larger);
        if (larger) {
            opdock_release(own->device, own->workspace);
            own->workspace = larger;
            own->workspace_bytes = plan.scratch_bytes;
        }
    }
    return status;
}

/* Sets what a call moves and computes, and a number of sets that holds twice the device's cache. */
static opdock_status count_sets(struct bench_buffers *own) {
    const opdock_case *parsed = own->parsed;
    opdock_status status =
        opdock_traffic(parsed->op, parsed->args, parsed->count, &own->read, &own->written);
    if (status == OPDOCK_OK)
        status = opdock_arithmetic(parsed->op, parsed->args, parsed->count, &own->operations,
                                   &own->multiplied);
    uint64_t ranks_on_device = 0;
    for (int32_t rank = 0; rank < own->ranks->count; rank++)
        ranks_on_device += own->ranks->members[rank].device == own->device;
    own->read *= ranks_on_device;
    own->written *= ranks_on_device;
    own->operations *= ranks_on_device;
    const uint64_t bytes = own->read + own->written;
    own->sets = own->info->cache_bytes ? 2 + 2 * own->info->cache_bytes / (bytes + 1) : 1;
    const size_t max_sets = own->divisor == QUICK_SAMPLES ? MAX_SETS / QUICK_SAMPLES : MAX_SETS;
    own->sets = own->sets < max_sets ? own->sets : max_sets;
    return status;
}

static opdock_status fill_rank(struct bench_buffers *own, uint64_t seed) {
    opdock_case *parsed = own->parsed;
    opdock_status status = count_sets(own);
    uint32_t first = parsed->count;
    for (uint32_t i = 0; i < parsed->count && status == OPDOCK_OK; i++) {
        if (parsed->makers[i])
            status = packer_create(own->device, parsed->makers[i], OPDOCK_FOR_BENCH, seed + i,
                                   &own->packers[i]);
        if (parsed->args[i].tag != OPDOCK_TAG_TENSOR || parsed->owner[i] != i)
            continue;
        first = first < i ? first : i;
        const opdock_tensor *tensor = &parsed->tensors[i];
        const bool long_rows = tensor->ndim && tensor->shape[tensor->ndim - 1] > FILL_ELEMENTS;
        status = allocate_filled(
            own->device, parsed, i, seed, own->sets * set_bytes(parsed->bytes[i]),
            long_rows && i == first && own->divisor != QUICK_SAMPLES ? LONG_FILL_ELEMENTS
                                                                     : FILL_ELEMENTS,
            &own->memory[i]);
    }
    for (uint32_t i = 0; i < parsed->count; i++) {
        own->offsets[i] = parsed->tensors[i].byte_offset;
        parsed->tensors[i].data = own->memory[parsed->owner[i]];
        parsed->tensors[i].device = own->info->place;
    }
    const size_t ceiling_sets = own->with_ceiling ? own->sets : 0;
    for (size_t set = 0; set < ceiling_sets && status == OPDOCK_OK; set++)
        status = allocate_filled(own->device, parsed, first, seed, own->read + own->written,
                                 FILL_ELEMENTS, &own->ceiling_memory[set]);
    return status;
}

opdock_status bench_buffers_fill(struct bench_buffers *buffers, uint64_t seed) {
    opdock_status status = OPDOCK_OK;
    for (int32_t rank = 0; rank < buffers->rank_count && status == OPDOCK_OK; rank++)
        status = fill_rank(&buffers[rank], seed + (uint64_t)rank);
    return status;
}

opdock_status bench_buffers_use_pool(struct bench_buffers *own, const struct buffer_pool *pool,
                                     bool *fits) {
    const opdock_case *parsed = own->parsed;
    const opdock_status status = count_sets(own);
    size_t input_bytes = 0;
    size_t output_bytes = 0;
    for (uint32_t i = 0; i < parsed->count; i++) {
        if (parsed->args[i].tag != OPDOCK_TAG_TENSOR || parsed->owner[i] != i)
            continue;
        const bool is_output = opdock_op_describe(parsed->op)->params[i]->role == OPDOCK_OUTPUT;
        size_t *used = is_output ? &output_bytes : &input_bytes;
        parsed->tensors[i].data = is_output ? pool->outputs : pool->inputs;
        parsed->tensors[i].device = own->info->place;
        parsed->tensors[i].byte_offset += *used;
        own->offsets[i] = parsed->tensors[i].byte_offset;
        *used += own->sets * set_bytes(parsed->bytes[i]);
    }
    own->uses_pool = true;
    own->workspace = pool->workspace;
    own->workspace_bytes = pool->bytes;
    *fits = input_bytes <= pool->bytes && output_bytes <= pool->bytes;
    return status;
}

static opdock_status pack_sets(const struct bench_buffers *own, uint32_t index,
                               const opdock_scope *scope, opdock_packed *packed) {
    const size_t stride = set_bytes((size_t)packed->bytes);
    opdock_status status = opdock_allocate(own->device, own->sets * stride, &packed->data);
    for (size_t set = own->sets; set-- > 0 && status == OPDOCK_OK;) {
        packed->byte_offset = set * stride;
        status = packer_run(own->packers[index], scope, packed);
    }
    return status;
}

static opdock_status use_format(struct bench_buffers *own, uint32_t index,
                                const opdock_scope *scope) {
    opdock_packed described;
    opdock_status status =
        packed_describe(own->device, own->parsed->makers[index], &scope, &described);
    if (status != OPDOCK_OK)
        return status;
    struct packed_sets **link = &own->packed[index];
    while (*link && (*link)->packed.format != described.format)
        link = &(*link)->next;
    struct packed_sets *sets = *link;
    if (sets) {
        *link = sets->next;
    } else {
        sets = must(malloc(sizeof *sets));
        sets->packed = described;
        status = pack_sets(own, index, scope, &sets->packed);
    }
    sets->next = own->packed[index];
    own->packed[index] = sets;
    return status;
}

opdock_status bench_buffers_pack(struct bench_buffers *buffers, const opdock_scope *scope) {
    opdock_status status = OPDOCK_OK;
    for (struct bench_buffers *own = buffers; own < buffers + buffers->rank_count; own++)
        for (uint32_t i = 0; i < own->parsed->count && status == OPDOCK_OK; i++)
            status = own->packers[i] ? use_format(own, i, scope) : OPDOCK_OK;
    return status;
}

void bench_buffers_get_args(const struct bench_buffers *own, opdock_value *args) {
    for (uint32_t i = 0; i < own->parsed->count; i++)
        args[i] =
            own->packed[i] ? opdock_packed_value(&own->packed[i]->packed) : own->parsed->args[i];
}

void bench_buffers_select_set(const struct bench_buffers *own, size_t set) {
    const opdock_case *parsed = own->parsed;
    for (uint32_t i = 0; i < parsed->count; i++) {
        opdock_packed *packed = own->packed[i] ? &own->packed[i]->packed : NULL;
        if (packed)
            packed->byte_offset = set * set_bytes((size_t)packed->bytes);
        else
            parsed->tensors[i].byte_offset = own->offsets[i] + set * set_bytes(parsed->bytes[i]);
    }
}

static void destroy_rank(struct bench_buffers *own) {
    for (size_t i = 0; i < OPDOCK_MAX_PARAMS; i++) {
        opdock_release(own->device, own->memory[i]);
        packer_destroy(own->packers[i]);
        for (struct packed_sets *sets = own->packed[i]; sets; sets = own->packed[i]) {
            own->packed[i] = sets->next;
            opdock_release(own->device, sets->packed.data);
            free(sets);
        }
    }
    for (size_t set = 0; set < MAX_SETS; set++)
        opdock_release(own->device, own->ceiling_memory[set]);
    if (!own->uses_pool)
        opdock_release(own->device, own->workspace);
    opdock_case_free(own->parsed);
}

void bench_buffers_destroy(struct bench_buffers *buffers) {
    for (int32_t rank = 0; buffers && rank < buffers->rank_count && buffers[rank].device; rank++)
        destroy_rank(&buffers[rank]);
    free(buffers);
}
