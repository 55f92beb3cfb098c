/* Creates the guarded buffers of a case, with its inputs and the reference's outputs. */
#include "check/check_buffers.h"

#include "check/flush_to_zero.h"

#include <opdock/sdk/hash.h>

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POISON = 0xa5 }; /* fills the guards and the outputs before a run */

const char *check_buffers_fail(struct check_buffers *buffers, opdock_status status,
                               const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(buffers->problem, sizeof buffers->problem, format, args);
    va_end(args);
    buffers->out_of_memory = status == OPDOCK_ERROR_MEMORY;
    return buffers->problem;
}

static bool is_output(const opdock_case *parsed, uint32_t index) {
    return opdock_op_describe(parsed->op)->params[index]->role == OPDOCK_OUTPUT;
}

static void bind_tensor(struct call_args *call, const struct check_buffers *own, uint32_t index,
                        void *data) {
    opdock_tensor *tensor = &call->tensors[index];
    *tensor = own->parsed->tensors[index];
    tensor->data = data;
    tensor->byte_offset += GUARD_BYTES;
    tensor->device = opdock_device_describe(own->device)->place;
    call->args[index] = opdock_tensor_value(tensor);
}

/* Replaces any buffers that the argument had. `before` is all poison. */
static opdock_status allocate_guarded(struct check_buffers *own, uint32_t index, size_t bytes) {
    free(own->before[index]);
    free(own->after[index]);
    opdock_release(own->device, own->on_device[index]);
    own->on_device[index] = NULL;
    own->guarded_bytes[index] = bytes += (size_t)2 * GUARD_BYTES;
    own->before[index] = malloc(bytes);
    own->after[index] = malloc(bytes);
    if (!own->before[index] || !own->after[index])
        return OPDOCK_ERROR_MEMORY;
    memset(own->before[index], POISON, bytes);
    return opdock_allocate(own->device, bytes, &own->on_device[index]);
}

static opdock_status create_for_tensor(struct check_buffers *own, uint32_t index, uint64_t seed) {
    const opdock_case *parsed = own->parsed;
    const size_t bytes = parsed->bytes[index];
    const bool updated = opdock_op_describe(parsed->op)->params[index]->traits & OPDOCK_UPDATED;
    if (is_output(parsed, index) &&
        !(own->expected[index] = malloc(bytes + (size_t)2 * GUARD_BYTES)))
        return OPDOCK_ERROR_MEMORY;
    if (parsed->owner[index] != index)
        return OPDOCK_OK;
    opdock_status status = allocate_guarded(own, index, bytes);
    if (status == OPDOCK_OK && (updated || !is_output(parsed, index)))
        status = opdock_fill_input(parsed->op, parsed->args, parsed->count, index, OPDOCK_FOR_CHECK,
                                   seed, own->before[index] + GUARD_BYTES,
                                   (int64_t)bytes / (parsed->tensors[index].dtype.bits / 8));
    if (status == OPDOCK_OK && updated)
        memcpy(own->expected[index], own->before[index], own->guarded_bytes[index]);
    return status;
}

static opdock_status create_for_rank(struct check_buffers *own, uint64_t seed) {
    const opdock_case *parsed = own->parsed;
    opdock_status status = OPDOCK_OK;
    for (uint32_t i = 0; i < parsed->count && status == OPDOCK_OK; i++) {
        if (parsed->makers[i])
            status = packer_create(own->device, parsed->makers[i], OPDOCK_FOR_CHECK,
                                   opdock_hash(seed, &i, sizeof i), &own->packers[i]);
        else if (parsed->args[i].tag == OPDOCK_TAG_TENSOR)
            status = create_for_tensor(own, i, seed);
    }
    for (uint32_t i = 0; i < parsed->count && status == OPDOCK_OK; i++) {
        uint32_t owner = parsed->owner[i];
        own->reference.args[i] = own->result.args[i] =
            own->packers[i] ? opdock_packed_value(&own->packers[i]->reference) : parsed->args[i];
        own->tested.args[i] =
            own->packers[i] ? opdock_packed_value(&own->packed[i]) : parsed->args[i];
        if (parsed->args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        bool output = is_output(parsed, i);
        bind_tensor(&own->reference, own, i, output ? own->expected[i] : own->before[i]);
        bind_tensor(&own->tested, own, i, own->on_device[owner]);
        bind_tensor(&own->result, own, i, output ? own->after[owner] : own->before[i]);
    }
    return status;
}

static opdock_status pack_input(struct check_buffers *own, uint32_t index,
                                const opdock_scope *scope, opdock_packed packed) {
    own->packed[index].format = NULL;
    opdock_status status = allocate_guarded(own, index, (size_t)packed.bytes);
    const size_t bytes = own->guarded_bytes[index];
    packed.data = own->on_device[index];
    packed.byte_offset = GUARD_BYTES;
    if (status == OPDOCK_OK)
        status = opdock_transfer(own->device, OPDOCK_TO_DEVICE, packed.data, 0, own->before[index],
                                 bytes, NULL);
    if (status == OPDOCK_OK)
        status = packer_run(own->packers[index], scope, &packed);
    if (status == OPDOCK_OK)
        status = opdock_transfer(own->device, OPDOCK_TO_HOST, packed.data, 0, own->before[index],
                                 bytes, NULL);
    if (status == OPDOCK_OK)
        own->packed[index] = packed;
    return status;
}

opdock_status check_buffers_pack(struct check_buffers *own, const opdock_scope *scope,
                                 int *overran) {
    opdock_status status = OPDOCK_OK;
    for (uint32_t i = 0; i < own->parsed->count && status == OPDOCK_OK; i++) {
        const opdock_scope *packing = scope;
        opdock_packed packed;
        if (!own->packers[i])
            continue;
        status = packed_describe(own->device, own->parsed->makers[i], &packing, &packed);
        if (status == OPDOCK_OK && packed.format != own->packed[i].format)
            status = pack_input(own, i, packing, packed);
        for (size_t at = 0; at < GUARD_BYTES && status == OPDOCK_OK; at++)
            if (own->before[i][at] != (char)POISON ||
                own->before[i][own->guarded_bytes[i] - 1 - at] != (char)POISON)
                *overran = (int)i;
    }
    return status;
}

void rank_args_append(struct rank_args *all, const struct call_args *call,
                      const opdock_case *parsed) {
    memcpy(all->args + all->count, call->args, parsed->count * sizeof *call->args);
    all->count += parsed->count;
}

struct check_buffers *check_buffers_create(const struct ranks *ranks, const opdock_case *parsed,
                                           const char *case_text, uint64_t seed) {
    struct check_buffers *buffers = must(calloc((size_t)ranks->count, sizeof *buffers));
    struct rank_args reference;
    reference.count = 0;
    opdock_status status = OPDOCK_OK;
    set_flush_to_zero(false); /* a library linked with -ffast-math turns it on when loaded */
    seed = opdock_hash(seed, case_text, strlen(case_text));
    for (int32_t rank = 0; rank < ranks->count && status == OPDOCK_OK; rank++) {
        buffers[rank].parsed = parsed;
        buffers[rank].device = ranks->members[rank].device;
        buffers->rank_count = rank + 1;
        status = create_for_rank(&buffers[rank], seed + (uint64_t)rank);
        ranks_set_comm(ranks, rank, parsed->op, buffers[rank].tested.args);
        rank_args_append(&reference, &buffers[rank].reference, parsed);
    }
    if (status == OPDOCK_OK)
        status = opdock_reference(parsed->op, reference.args, reference.count);
    if (status != OPDOCK_OK)
        check_buffers_fail(buffers, status, "%s",
                           status == OPDOCK_ERROR_MEMORY ? "out of memory" : opdock_last_error());
    return buffers;
}

void check_buffers_set_comms(struct check_buffers *buffers, const struct ranks *ranks) {
    for (int32_t rank = 0; rank < buffers->rank_count; rank++)
        ranks_set_comm(ranks, rank, buffers->parsed->op, buffers[rank].tested.args);
}

opdock_status check_buffers_query(const struct check_buffers *buffers, const opdock_scope *scope,
                                  opdock_plan *plan) {
    return query_with_formats(buffers->device, buffers->parsed, buffers->tested.args, scope, plan);
}

void check_buffers_destroy(struct check_buffers *buffers) {
    for (int32_t rank = 0; buffers && rank < buffers->rank_count; rank++) {
        for (size_t i = 0; i < OPDOCK_MAX_PARAMS; i++) {
            free(buffers[rank].before[i]);
            free(buffers[rank].after[i]);
            free(buffers[rank].expected[i]);
            packer_destroy(buffers[rank].packers[i]);
            opdock_release(buffers[rank].device, buffers[rank].on_device[i]);
        }
    }
    free(buffers);
}
