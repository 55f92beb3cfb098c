/* Lays out the buffers on which a case is timed, in memory of their own or in a pool. */
#include "bench/bench_buffers.h"

#include "bench/fill.h"

#include <stdlib.h>

enum {
    SET_ALIGNMENT = 4096,
    /* A block of this many random elements is repeated to fill a buffer. The sizes are prime, so
     * that rows differ. Long rows get a long block, since repeats within a row change the speed of
     * selection ops. */
    FILL_ELEMENTS = 262147,
    LONG_FILL_ELEMENTS = 16777259
};

static size_t set_bytes(size_t bytes) {
    return (bytes + SET_ALIGNMENT - 1) / SET_ALIGNMENT * SET_ALIGNMENT;
}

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
    const opdock_options options = {.size = sizeof options, .scope = scope};
    opdock_plan plan = {.size = sizeof plan};
    opdock_status status =
        opdock_query(buffers->device, parsed->op, parsed->args, parsed->count, &options, &plan);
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

/* Sets the bytes that a call moves, and a number of sets that holds twice the device's cache. */
static opdock_status count_sets(struct bench_buffers *own) {
    const opdock_case *parsed = own->parsed;
    const opdock_status status =
        opdock_traffic(parsed->op, parsed->args, parsed->count, &own->read, &own->written);
    uint64_t ranks_on_device = 0;
    for (int32_t rank = 0; rank < own->ranks->count; rank++)
        ranks_on_device += own->ranks->members[rank].device == own->device;
    own->read *= ranks_on_device;
    own->written *= ranks_on_device;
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

void bench_buffers_select_set(const struct bench_buffers *own, size_t set) {
    const opdock_case *parsed = own->parsed;
    for (uint32_t i = 0; i < parsed->count; i++)
        parsed->tensors[i].byte_offset = own->offsets[i] + set * set_bytes(parsed->bytes[i]);
}

static void destroy_rank(struct bench_buffers *own) {
    for (size_t i = 0; i < OPDOCK_MAX_PARAMS; i++)
        opdock_release(own->device, own->memory[i]);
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
