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

static opdock_status create_for_tensor(struct check_buffers *own, uint32_t index, uint64_t seed) {
    const opdock_case *parsed = own->parsed;
    size_t bytes = guarded_bytes(parsed, index);
    if (is_output(parsed, index) && !(own->expected[index] = malloc(bytes)))
        return OPDOCK_ERROR_MEMORY;
    if (parsed->owner[index] != index)
        return OPDOCK_OK;
    own->before[index] = malloc(bytes);
    own->after[index] = malloc(bytes);
    if (!own->before[index] || !own->after[index])
        return OPDOCK_ERROR_MEMORY;
    memset(own->before[index], POISON, bytes);
    opdock_type type = opdock_type_of(parsed->tensors[index].dtype);
    opdock_status status = opdock_allocate(own->device, bytes, &own->on_device[index]);
    if (status == OPDOCK_OK && !is_output(parsed, index))
        status = opdock_fill(
            parsed->op, index, OPDOCK_FOR_CHECK, seed, type, own->before[index] + GUARD_BYTES,
            (int64_t)parsed->bytes[index] / (parsed->tensors[index].dtype.bits / 8));
    return status;
}

static opdock_status create_for_rank(struct check_buffers *own, uint64_t seed) {
    const opdock_case *parsed = own->parsed;
    for (uint32_t i = 0; i < parsed->count; i++) {
        const opdock_status status =
            parsed->args[i].tag == OPDOCK_TAG_TENSOR ? create_for_tensor(own, i, seed) : OPDOCK_OK;
        if (status != OPDOCK_OK)
            return status;
    }
    for (uint32_t i = 0; i < parsed->count; i++) {
        uint32_t owner = parsed->owner[i];
        own->reference.args[i] = own->tested.args[i] = parsed->args[i];
        own->result.args[i] = parsed->args[i];
        if (parsed->args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        bool output = is_output(parsed, i);
        bind_tensor(&own->reference, own, i, output ? own->expected[i] : own->before[i]);
        bind_tensor(&own->tested, own, i, own->on_device[owner]);
        bind_tensor(&own->result, own, i, output ? own->after[owner] : own->before[i]);
    }
    return OPDOCK_OK;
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
    const opdock_options options = {.size = sizeof options, .scope = scope};
    plan->size = sizeof *plan;
    return opdock_query(buffers->device, buffers->parsed->op, buffers->tested.args,
                        buffers->parsed->count, &options, plan);
}

void check_buffers_destroy(struct check_buffers *buffers) {
    for (int32_t rank = 0; buffers && rank < buffers->rank_count; rank++) {
        for (size_t i = 0; i < OPDOCK_MAX_PARAMS; i++) {
            free(buffers[rank].before[i]);
            free(buffers[rank].after[i]);
            free(buffers[rank].expected[i]);
            opdock_release(buffers[rank].device, buffers[rank].on_device[i]);
        }
    }
    free(buffers);
}
