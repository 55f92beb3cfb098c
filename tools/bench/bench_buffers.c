#include "bench/bench_buffers.h"

#include <stdlib.h>

enum {
    SET_ALIGNMENT = 4096,
    /* Made up once and repeated; primes, so that rows differ. Selection feels repeats in a row. */
    FILL_ELEMENTS = 262147,
    LONG_FILL_ELEMENTS = 16777259
};

static size_t set_bytes(size_t bytes) {
    return (bytes + SET_ALIGNMENT - 1) / SET_ALIGNMENT * SET_ALIGNMENT;
}

static opdock_status new_filled(const struct field *field, uint32_t param, uint64_t seed,
                                size_t bytes, size_t distinct, void **buffer) {
    const opdock_case *parsed = field->parsed;
    opdock_type type = opdock_type_of(parsed->tensors[param].dtype);
    size_t block_bytes = distinct * parsed->tensors[param].dtype.bits / 8;
    void *block = must(malloc(block_bytes));
    opdock_status status = opdock_allocate(field->device, bytes, buffer);
    if (status == OPDOCK_OK)
        status =
            opdock_fill(parsed->op, param, OPDOCK_FOR_BENCH, seed, type, block, (int64_t)distinct);
    for (size_t at = 0; at < bytes && status == OPDOCK_OK; at += block_bytes)
        status = opdock_transfer(field->device, OPDOCK_TO_DEVICE, *buffer, at, block,
                                 bytes - at < block_bytes ? bytes - at : block_bytes, NULL);
    free(block);
    return status;
}

static opdock_status field_fill(struct field *field, uint64_t seed) {
    opdock_case *parsed = field->parsed;
    opdock_status status =
        opdock_traffic(parsed->op, parsed->args, parsed->count, &field->read, &field->written);
    uint64_t sharing = 0;
    for (int32_t rank = 0; rank < field->team->ranks; rank++)
        sharing += field->team->members[rank].device == field->device;
    field->read *= sharing;
    field->written *= sharing;
    uint64_t bytes = field->read + field->written;
    field->sets = field->info->cache_bytes ? 2 + 2 * field->info->cache_bytes / (bytes + 1) : 1;
    const size_t most_sets = field->pace == QUICK ? MAX_SETS / QUICK : MAX_SETS;
    field->sets = field->sets < most_sets ? field->sets : most_sets;
    uint32_t first = parsed->count;
    for (uint32_t i = 0; i < parsed->count && status == OPDOCK_OK; i++) {
        if (parsed->args[i].tag != OPDOCK_TAG_TENSOR || parsed->owner[i] != i)
            continue;
        first = first < i ? first : i;
        const opdock_tensor *tensor = &parsed->tensors[i];
        const bool long_rows = tensor->ndim && tensor->shape[tensor->ndim - 1] > FILL_ELEMENTS;
        status = new_filled(field, i, seed, field->sets * set_bytes(parsed->bytes[i]),
                            long_rows && i == first && field->pace != QUICK ? LONG_FILL_ELEMENTS
                                                                            : FILL_ELEMENTS,
                            &field->buffers[i]);
    }
    for (uint32_t i = 0; i < parsed->count; i++) {
        field->offsets[i] = parsed->tensors[i].byte_offset;
        parsed->tensors[i].data = field->buffers[parsed->owner[i]];
        parsed->tensors[i].device = field->info->place;
    }
    const size_t bare = field->timed_bare ? field->sets : 0;
    for (size_t set = 0; set < bare && status == OPDOCK_OK; set++)
        status = new_filled(field, first, seed, bytes, FILL_ELEMENTS, &field->bare[set]);
    return status;
}

opdock_status fields_fill(struct field *fields, uint64_t seed) {
    opdock_status status = OPDOCK_OK;
    for (int32_t rank = 0; rank < fields->ranks && status == OPDOCK_OK; rank++)
        status = field_fill(&fields[rank], seed + (uint64_t)rank);
    return status;
}

opdock_status fields_lay(opdock_context *context, struct team *team, const char *spelled,
                         enum pace pace, struct field **fields) {
    opdock_status status = OPDOCK_OK;
    *fields = must(calloc((size_t)team->ranks, sizeof **fields));
    for (int32_t rank = 0; rank < team->ranks && status == OPDOCK_OK; rank++) {
        struct field *field = *fields + rank;
        field->team = team;
        field->ranks = team->ranks;
        field->device = team->members[rank].device;
        field->info = opdock_device_describe(field->device);
        field->pace = pace;
        status = opdock_case_parse(context, spelled, &field->parsed);
        if (status == OPDOCK_OK)
            team_enter(team, rank, field->parsed->op, field->parsed->args);
    }
    return status;
}

opdock_status fields_admit(struct field *fields, const opdock_scope *scope) {
    const opdock_case *parsed = fields->parsed;
    const opdock_options options = {.size = sizeof options, .scope = scope};
    opdock_plan plan = {.size = sizeof plan};
    opdock_status status =
        opdock_query(fields->device, parsed->op, parsed->args, parsed->count, &options, &plan);
    if (fields->info->traits & OPDOCK_HOST_MEMORY)
        return status;
    for (struct field *field = fields; field < fields + fields->ranks; field++) {
        void *larger = NULL;
        if (status == OPDOCK_OK && plan.scratch_bytes > field->workspace_bytes)
            status = opdock_allocate(field->device, plan.scratch_bytes, &larger);
        if (larger) {
            opdock_release(field->device, field->workspace);
            field->workspace = larger;
            field->workspace_bytes = plan.scratch_bytes;
        }
    }
    return status;
}

void field_turn(const struct field *field, size_t set) {
    const opdock_case *parsed = field->parsed;
    for (uint32_t i = 0; i < parsed->count; i++)
        parsed->tensors[i].byte_offset = field->offsets[i] + set * set_bytes(parsed->bytes[i]);
}

static void field_destroy(struct field *field) {
    for (size_t i = 0; i < OPDOCK_MAX_PARAMS; i++)
        opdock_release(field->device, field->buffers[i]);
    for (size_t set = 0; set < MAX_SETS; set++)
        opdock_release(field->device, field->bare[set]);
    opdock_release(field->device, field->workspace);
    opdock_case_free(field->parsed);
}

void fields_destroy(struct field *fields) {
    for (int32_t rank = 0; fields && rank < fields->ranks && fields[rank].device; rank++)
        field_destroy(&fields[rank]);
    free(fields);
}
