#include "specimen.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 256, POISON = 0xa5 };

static bool is_output(const opdock_case *parsed, uint32_t index) {
    return opdock_op_describe(parsed->op)->params[index]->role == OPDOCK_OUTPUT;
}

static size_t guarded_bytes(const opdock_case *parsed, uint32_t index) {
    return parsed->bytes[index] + (size_t)2 * GUARD_BYTES;
}

static void point(struct view *view, const struct specimen *specimen, uint32_t index, void *data) {
    opdock_tensor *tensor = &view->tensors[index];
    *tensor = specimen->parsed->tensors[index];
    tensor->data = data;
    tensor->byte_offset += GUARD_BYTES;
    tensor->device = opdock_device_describe(specimen->device)->place;
    view->args[index] = opdock_tensor_value(tensor);
}

static const char *create_buffers(struct specimen *specimen, uint32_t index, uint64_t seed) {
    const opdock_case *parsed = specimen->parsed;
    size_t bytes = guarded_bytes(parsed, index);
    if (is_output(parsed, index) && !(specimen->expected[index] = malloc(bytes)))
        return "out of memory";
    if (parsed->owner[index] != index)
        return NULL;
    specimen->before[index] = malloc(bytes);
    specimen->after[index] = malloc(bytes);
    if (!specimen->before[index] || !specimen->after[index])
        return "out of memory";
    memset(specimen->before[index], POISON, bytes);
    opdock_type type = opdock_type_of(parsed->tensors[index].dtype);
    opdock_status status = opdock_allocate(specimen->device, bytes, &specimen->on_device[index]);
    if (status == OPDOCK_OK && !is_output(parsed, index))
        status = opdock_fill(
            parsed->op, index, OPDOCK_FOR_CHECK, seed, type, specimen->before[index] + GUARD_BYTES,
            (int64_t)parsed->bytes[index] / (parsed->tensors[index].dtype.bits / 8));
    return status == OPDOCK_OK ? NULL : opdock_last_error();
}

static const char *specimen_create(struct specimen *specimen, const opdock_case *parsed,
                                   opdock_device *device, uint64_t seed) {
    *specimen = (struct specimen){.parsed = parsed, .device = device};
    for (uint32_t i = 0; i < parsed->count; i++) {
        const char *problem =
            parsed->args[i].tag == OPDOCK_TAG_TENSOR ? create_buffers(specimen, i, seed) : NULL;
        if (problem)
            return problem;
    }
    for (uint32_t i = 0; i < parsed->count; i++) {
        uint32_t owner = parsed->owner[i];
        specimen->reference.args[i] = specimen->running.args[i] = parsed->args[i];
        specimen->ended.args[i] = parsed->args[i];
        if (parsed->args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        bool output = is_output(parsed, i);
        point(&specimen->reference, specimen, i,
              output ? specimen->expected[i] : specimen->before[i]);
        point(&specimen->running, specimen, i, specimen->on_device[owner]);
        point(&specimen->ended, specimen, i, output ? specimen->after[owner] : specimen->before[i]);
    }
    return NULL;
}

/* One view's arguments, of each rank in turn. */
struct lineup {
    opdock_value args[MOST_RANKS * OPDOCK_MAX_PARAMS];
    uint32_t count;
};

static void line_up(struct lineup *lineup, const struct view *view, const opdock_case *parsed) {
    memcpy(lineup->args + lineup->count, view->args, parsed->count * sizeof *view->args);
    lineup->count += parsed->count;
}

const char *specimens_create(struct specimen *all, const struct team *team,
                             const opdock_case *parsed, uint64_t seed) {
    struct lineup reference;
    reference.count = 0;
    for (int32_t rank = 0; rank < team->ranks; rank++) {
        const char *problem =
            specimen_create(&all[rank], parsed, team->members[rank].device, seed + (uint64_t)rank);
        if (problem)
            return problem;
        team_enter(team, rank, parsed->op, all[rank].running.args);
        line_up(&reference, &all[rank].reference, parsed);
    }
    const opdock_status status = opdock_reference(parsed->op, reference.args, reference.count);
    return status == OPDOCK_OK ? NULL : opdock_last_error();
}

static opdock_status transfer_all(struct specimen *specimen, opdock_direction direction) {
    char **host = direction == OPDOCK_TO_DEVICE ? specimen->before : specimen->after;
    opdock_status status = OPDOCK_OK;
    for (uint32_t i = 0; i < specimen->parsed->count && status == OPDOCK_OK; i++)
        if (specimen->on_device[i])
            status = opdock_transfer(specimen->device, direction, specimen->on_device[i], 0,
                                     host[i], guarded_bytes(specimen->parsed, i), NULL);
    return status;
}

/* Puts back the old bytes of the tensor's own elements, so that only stray writes still differ. */
static void undo(const opdock_tensor *tensor, const char *before, int32_t axis, int64_t offset) {
    int64_t size = tensor->dtype.bits / 8;
    if (axis == tensor->ndim) {
        memcpy((char *)tensor->data + offset, before + offset, (size_t)size);
        return;
    }
    for (int64_t i = 0; i < tensor->shape[axis]; i++)
        undo(tensor, before, axis + 1, offset + i * tensor->strides[axis] * size);
}

static const char *find_stray_write(struct specimen *specimen) {
    const opdock_case *parsed = specimen->parsed;
    for (uint32_t i = 0; i < parsed->count; i++) {
        const opdock_tensor *tensor = &specimen->ended.tensors[i];
        if (specimen->expected[i])
            undo(tensor, specimen->before[parsed->owner[i]], 0, (int64_t)tensor->byte_offset);
    }
    for (uint32_t i = 0; i < parsed->count; i++) {
        if (!specimen->before[i] ||
            memcmp(specimen->before[i], specimen->after[i], guarded_bytes(parsed, i)) == 0)
            continue;
        ptrdiff_t at = 0;
        while (specimen->before[i][at] == specimen->after[i][at])
            at++;
        snprintf(specimen->problem, sizeof specimen->problem,
                 "a stray write changed byte %td of the buffer of %s", at - GUARD_BYTES,
                 opdock_op_describe(parsed->op)->params[i]->name);
        return specimen->problem;
    }
    return NULL;
}

struct attempt {
    const struct specimen *all;
    const struct team *team;
    const opdock_scope *scope;
};

static opdock_status run_rank(void *user, int32_t rank) {
    const struct attempt *attempt = user;
    const struct specimen *specimen = &attempt->all[rank];
    const opdock_options options = {.size = sizeof options,
                                    .stream = attempt->team->members[rank].stream,
                                    .scope = attempt->scope};
    const opdock_status status =
        opdock_call(specimen->device, specimen->parsed->op, specimen->running.args,
                    specimen->parsed->count, &options);
    return status == OPDOCK_OK ? opdock_synchronize(specimen->device, options.stream) : status;
}

const char *specimens_try(struct specimen *all, struct team *team, const opdock_scope *scope) {
    struct lineup reference;
    struct lineup ended;
    reference.count = ended.count = 0;
    for (int32_t rank = 0; rank < team->ranks; rank++)
        if (transfer_all(&all[rank], OPDOCK_TO_DEVICE) != OPDOCK_OK)
            return opdock_last_error();
    if (team_run(team, run_rank, &(struct attempt){all, team, scope}) != OPDOCK_OK)
        return team->problem;
    for (int32_t rank = 0; rank < team->ranks; rank++) {
        if (transfer_all(&all[rank], OPDOCK_TO_HOST) != OPDOCK_OK)
            return opdock_last_error();
        line_up(&reference, &all[rank].reference, all->parsed);
        line_up(&ended, &all[rank].ended, all->parsed);
    }
    if (opdock_verify(all->parsed->op, reference.args, ended.args, ended.count) != OPDOCK_OK)
        return opdock_last_error();
    const char *problem = NULL;
    for (int32_t rank = 0; rank < team->ranks && !problem; rank++)
        problem = find_stray_write(&all[rank]);
    return problem;
}

void specimen_destroy(struct specimen *specimen) {
    for (size_t i = 0; i < OPDOCK_MAX_PARAMS; i++) {
        free(specimen->before[i]);
        free(specimen->after[i]);
        free(specimen->expected[i]);
        opdock_release(specimen->device, specimen->on_device[i]);
    }
}
