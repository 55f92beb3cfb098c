#include "check/check_buffers.h"

#include "check/flush_to_zero.h"

#include <opdock/sdk/hash.h>

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 256, POISON = 0xa5, CALLS_BESIDE_A_THREAD = 16 };

__attribute__((format(printf, 3, 4))) static const char *
fail(struct specimen *all, opdock_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(all->problem, sizeof all->problem, format, args);
    va_end(args);
    all->out_of_memory = status == OPDOCK_ERROR_MEMORY;
    return all->problem;
}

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

static opdock_status create_buffers(struct specimen *specimen, uint32_t index, uint64_t seed) {
    const opdock_case *parsed = specimen->parsed;
    size_t bytes = guarded_bytes(parsed, index);
    if (is_output(parsed, index) && !(specimen->expected[index] = malloc(bytes)))
        return OPDOCK_ERROR_MEMORY;
    if (parsed->owner[index] != index)
        return OPDOCK_OK;
    specimen->before[index] = malloc(bytes);
    specimen->after[index] = malloc(bytes);
    if (!specimen->before[index] || !specimen->after[index])
        return OPDOCK_ERROR_MEMORY;
    memset(specimen->before[index], POISON, bytes);
    opdock_type type = opdock_type_of(parsed->tensors[index].dtype);
    opdock_status status = opdock_allocate(specimen->device, bytes, &specimen->on_device[index]);
    if (status == OPDOCK_OK && !is_output(parsed, index))
        status = opdock_fill(
            parsed->op, index, OPDOCK_FOR_CHECK, seed, type, specimen->before[index] + GUARD_BYTES,
            (int64_t)parsed->bytes[index] / (parsed->tensors[index].dtype.bits / 8));
    return status;
}

static opdock_status specimen_create(struct specimen *specimen, uint64_t seed) {
    const opdock_case *parsed = specimen->parsed;
    for (uint32_t i = 0; i < parsed->count; i++) {
        const opdock_status status = parsed->args[i].tag == OPDOCK_TAG_TENSOR
                                         ? create_buffers(specimen, i, seed)
                                         : OPDOCK_OK;
        if (status != OPDOCK_OK)
            return status;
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
    return OPDOCK_OK;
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

struct specimen *specimens_create(const struct team *team, const opdock_case *parsed,
                                  const char *spelled, uint64_t seed) {
    struct specimen *all = must(calloc((size_t)team->ranks, sizeof *all));
    struct lineup reference;
    reference.count = 0;
    opdock_status status = OPDOCK_OK;
    flushing_set(false); /* a library that was linked with -ffast-math turns it on as it loads */
    seed = opdock_hash(seed, spelled, strlen(spelled));
    for (int32_t rank = 0; rank < team->ranks && status == OPDOCK_OK; rank++) {
        all[rank].parsed = parsed;
        all[rank].device = team->members[rank].device;
        all->ranks = rank + 1;
        status = specimen_create(&all[rank], seed + (uint64_t)rank);
        team_enter(team, rank, parsed->op, all[rank].running.args);
        line_up(&reference, &all[rank].reference, parsed);
    }
    if (status == OPDOCK_OK)
        status = opdock_reference(parsed->op, reference.args, reference.count);
    if (status != OPDOCK_OK)
        fail(all, status, "%s",
             status == OPDOCK_ERROR_MEMORY ? "out of memory" : opdock_last_error());
    return all;
}

void specimens_enter(struct specimen *all, const struct team *team) {
    for (int32_t rank = 0; rank < all->ranks; rank++)
        team_enter(team, rank, all->parsed->op, all[rank].running.args);
}

opdock_status specimens_query(const struct specimen *all, const opdock_scope *scope,
                              opdock_plan *plan) {
    const opdock_options options = {.size = sizeof options, .scope = scope};
    plan->size = sizeof *plan;
    return opdock_query(all->device, all->parsed->op, all->running.args, all->parsed->count,
                        &options, plan);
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
    const bool adjacent = axis == tensor->ndim - 1 && tensor->strides[axis] == 1;
    if (axis == tensor->ndim || adjacent) {
        memcpy((char *)tensor->data + offset, before + offset,
               (size_t)(adjacent ? size * tensor->shape[axis] : size));
        return;
    }
    for (int64_t i = 0; i < tensor->shape[axis]; i++)
        undo(tensor, before, axis + 1, offset + i * tensor->strides[axis] * size);
}

static const char *find_stray_write(struct specimen *all, struct specimen *specimen) {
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
        return fail(all, OPDOCK_ERROR_MISMATCH,
                    "rule 14: a stray write changed byte %td of the buffer of %s", at - GUARD_BYTES,
                    opdock_op_describe(parsed->op)->params[i]->name);
    }
    return NULL;
}

struct attempt {
    const struct specimen *all;
    const struct team *team;
    struct manner manner;
    void *workspaces[MOST_RANKS];
    bool changed_mode[MOST_RANKS];
};

/* Calls in place would each start from another's result. */
static int calls_to_make(const opdock_case *parsed, struct manner manner) {
    for (uint32_t i = 0; i < parsed->count; i++)
        if (parsed->owner[i] != i)
            return 1;
    return manner.start ? CALLS_BESIDE_A_THREAD : 1;
}

static opdock_status run_rank(void *user, int32_t rank) {
    struct attempt *attempt = user;
    const struct specimen *specimen = &attempt->all[rank];
    const opdock_case *parsed = specimen->parsed;
    const opdock_options options = {.size = sizeof options,
                                    .stream = attempt->team->members[rank].stream,
                                    .scope = attempt->manner.scope,
                                    .workspace = attempt->workspaces[rank],
                                    .workspace_bytes = attempt->manner.scratch_bytes};
    opdock_status status = OPDOCK_OK;
    flushing_set(attempt->manner.flushing);
    for (int left = calls_to_make(parsed, attempt->manner); left && status == OPDOCK_OK; left--)
        status = opdock_call(specimen->device, parsed->op, specimen->running.args, parsed->count,
                             &options);
    attempt->changed_mode[rank] = flushing_set(false) != attempt->manner.flushing;
    return status == OPDOCK_OK ? opdock_synchronize(specimen->device, options.stream) : status;
}

static opdock_status lend_workspace(opdock_device *device, struct manner manner, void **workspace) {
    const size_t bytes = manner.scratch_bytes + GUARD_BYTES;
    opdock_status status = opdock_allocate(device, bytes, workspace);
    if (status != OPDOCK_OK)
        return status;
    char *contents = memset(must(malloc(bytes)), manner.scratch_byte, bytes);
    status = opdock_transfer(device, OPDOCK_TO_DEVICE, *workspace, 0, contents, bytes, NULL);
    free(contents);
    return status;
}

static bool kept_to_workspace(opdock_device *device, struct manner manner, void *workspace) {
    unsigned char guard[GUARD_BYTES];
    bool kept = opdock_transfer(device, OPDOCK_TO_HOST, workspace, manner.scratch_bytes, guard,
                                sizeof guard, NULL) == OPDOCK_OK;
    for (size_t i = 0; kept && i < sizeof guard; i++)
        kept = guard[i] == manner.scratch_byte;
    return kept;
}

static const char *run_all(struct specimen *all, struct team *team, struct attempt *attempt) {
    const struct manner manner = attempt->manner;
    opdock_status status = OPDOCK_OK;
    team->problem[0] = '\0';
    for (int32_t rank = 0; rank < all->ranks && status == OPDOCK_OK; rank++) {
        status = transfer_all(&all[rank], OPDOCK_TO_DEVICE);
        if (status == OPDOCK_OK && manner.scratch_bytes)
            status = lend_workspace(all[rank].device, manner, &attempt->workspaces[rank]);
    }
    if (manner.start)
        pthread_barrier_wait(manner.start);
    if (status == OPDOCK_OK)
        status = team_run(team, run_rank, attempt);
    for (int32_t rank = 0; rank < all->ranks && status == OPDOCK_OK; rank++) {
        if (attempt->changed_mode[rank])
            return fail(all, status, "rule 20: it left the caller's flush-to-zero %s",
                        manner.flushing ? "off" : "on");
        status = transfer_all(&all[rank], OPDOCK_TO_HOST);
        if (status == OPDOCK_OK && manner.scratch_bytes &&
            !kept_to_workspace(all[rank].device, manner, attempt->workspaces[rank]))
            return fail(all, status,
                        "rule 14: it wrote past the %zu bytes of scratch that it asked for",
                        manner.scratch_bytes);
    }
    return status == OPDOCK_OK ? NULL : fail(all, status, "rule 13: %s", team_problem(team));
}

static void add_to_digest(const struct specimen *specimen, uint64_t *digest) {
    const opdock_case *parsed = specimen->parsed;
    for (uint32_t i = 0; i < parsed->count; i++)
        if (specimen->expected[i])
            *digest = opdock_hash(*digest, specimen->after[parsed->owner[i]],
                                  guarded_bytes(parsed, parsed->owner[i]));
}

const char *specimens_try(struct specimen *all, struct team *team, struct manner manner) {
    struct attempt attempt = {.all = all, .team = team, .manner = manner};
    struct lineup reference;
    struct lineup ended;
    reference.count = ended.count = 0;
    all->digest = 1;
    const char *problem = run_all(all, team, &attempt);
    for (int32_t rank = 0; rank < all->ranks; rank++) {
        opdock_release(all[rank].device, attempt.workspaces[rank]);
        line_up(&reference, &all[rank].reference, all->parsed);
        line_up(&ended, &all[rank].ended, all->parsed);
        if (!problem)
            add_to_digest(&all[rank], &all->digest);
    }
    if (problem)
        return problem;
    const opdock_status status =
        all->digest == all->verified
            ? OPDOCK_OK
            : opdock_verify(all->parsed->op, reference.args, ended.args, ended.count);
    if (status != OPDOCK_OK)
        return fail(all, status, "rule 13: %s", opdock_last_error());
    all->verified = all->digest;
    for (int32_t rank = 0; rank < all->ranks && !problem; rank++)
        problem = find_stray_write(all, &all[rank]);
    return problem;
}

void specimens_destroy(struct specimen *all) {
    for (int32_t rank = 0; all && rank < all->ranks; rank++) {
        for (size_t i = 0; i < OPDOCK_MAX_PARAMS; i++) {
            free(all[rank].before[i]);
            free(all[rank].after[i]);
            free(all[rank].expected[i]);
            opdock_release(all[rank].device, all[rank].on_device[i]);
        }
    }
    free(all);
}
