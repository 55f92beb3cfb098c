/* Rules 5, 6, 14 to 17, 19 and 20: an implementation must treat a case alike however it is run. */
#include "check/rules.h"

#include <opdock/sdk/number.h>

#include <stdlib.h>
#include <string.h>

/* What went wrong, without the rule that a plain run would have broken by it. */
static const char *bare(const char *problem) {
    return strchr(problem, ':') + 2;
}

static char *try_again(const struct subject *subject) {
    static const int scratch_bytes[] = {0xff, 0, 0x5a};
    const uint64_t first = subject->all->digest;
    opdock_plan plan;
    if (specimens_query(subject->all, subject->scope, &plan) != OPDOCK_OK)
        return formatted("rule 17: it took the call, and then declined it");
    for (size_t run = 0; run < sizeof scratch_bytes / sizeof *scratch_bytes; run++) {
        const char *problem = specimens_try(subject->all, subject->team,
                                            (struct manner){.scope = subject->scope,
                                                            .scratch_bytes = plan.scratch_bytes,
                                                            .scratch_byte = scratch_bytes[run]});
        if (problem)
            return strstr(problem, "rule 14") == problem
                       ? must(strdup(problem))
                       : formatted("rule 15: run again, it failed: %s", bare(problem));
        if (subject->all->digest != first)
            return formatted("rule 15: the same call gave other bits");
    }
    return NULL;
}

static char *try_flag(const struct subject *subject, const char *setting) {
    const struct session *session = subject->session;
    char *flags = formatted("%s%s", session->flags, setting);
    opdock_scope *scope = NULL;
    opdock_plan plan;
    const char *problem = NULL;
    audit_doing("%s had %s with %s (rule 16)", subject->impl, subject->spelled, setting);
    if (opdock_scope_create(session->context, flags, subject->impl, &scope) == OPDOCK_OK &&
        specimens_query(subject->all, scope, &plan) == OPDOCK_OK)
        problem = specimens_try(subject->all, subject->team, (struct manner){.scope = scope});
    opdock_scope_destroy(scope);
    free(flags);
    return problem ? formatted("rule 16: with %s: %s", setting, bare(problem)) : NULL;
}

static char *try_flags(const struct subject *subject) {
    struct words tries = {0};
    char *problem = NULL;
    session_tries(subject->session, opdock_op_describe(subject->all->parsed->op)->name,
                  subject->impl, &tries);
    for (size_t i = 0; i < tries.count && !problem; i++)
        problem = try_flag(subject, tries.items[i]);
    words_free(&tries);
    return problem;
}

struct lane {
    struct team team;
    struct specimen *all;
    struct manner manner;
    const char *problem;
};

static void *run_beside(void *argument) {
    struct lane *lane = argument;
    lane->problem = specimens_try(lane->all, &lane->team, lane->manner);
    return NULL;
}

/* Two threads, each with a stream and inputs of its own. A collective's ranks are threads anyway.
 */
static char *try_threads(const struct subject *subject) {
    opdock_device *device = subject->all->device;
    pthread_barrier_t start;
    pthread_t thread;
    struct lane *lanes = must(calloc(2, sizeof *lanes));
    audit_doing("%s had %s on two threads (rule 6)", subject->impl, subject->spelled);
    pthread_barrier_init(&start, NULL, 2);
    for (size_t i = 0; i < 2; i++) {
        lanes[i].team = (struct team){.ranks = 1, .members = {{.device = device}}};
        lanes[i].manner = (struct manner){.scope = subject->scope, .start = &start};
        opdock_stream_create(device, &lanes[i].team.members->stream);
    }
    lanes[0].all = subject->all;
    lanes[1].all = specimens_create(&lanes[1].team, subject->all->parsed, subject->spelled,
                                    ~subject->session->seed);
    char *problem = NULL;
    if (*lanes[1].all->problem || pthread_create(&thread, NULL, run_beside, &lanes[1]) != 0) {
        problem = formatted("no second thread could start: %s", lanes[1].all->problem);
    } else {
        run_beside(&lanes[0]);
        pthread_join(thread, NULL);
        const char *found = lanes[0].problem ? lanes[0].problem : lanes[1].problem;
        problem = found ? formatted("rule 6: beside another thread: %s", bare(found)) : NULL;
    }
    specimens_destroy(lanes[1].all);
    team_disband(&lanes[0].team);
    team_disband(&lanes[1].team);
    pthread_barrier_destroy(&start);
    free(lanes);
    return problem;
}

static char *try_after_other_context(const struct subject *subject) {
    audit_doing("%s had %s after a second context closed (rule 5)", subject->impl,
                subject->spelled);
    if (audit_come_and_go(subject->session, subject->all->device) != OPDOCK_OK)
        return formatted("rule 5: in a second context: %s", opdock_last_error());
    const char *problem =
        specimens_try(subject->all, subject->team, (struct manner){.scope = subject->scope});
    return problem ? formatted("rule 5: after a second context closed: %s", bare(problem)) : NULL;
}

/* Another rank may hold the same shapes in plain, fresh buffers. */
char *audit_choice(const struct subject *subject, bool taken) {
    if (!subject->team->members->comm)
        return NULL;
    struct specimen plain = *subject->all;
    for (uint32_t i = 0; i < plain.parsed->count; i++) {
        if (plain.running.args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        opdock_tensor *tensor = &plain.running.tensors[i];
        tensor->data = NULL;
        tensor->strides = NULL;
        tensor->byte_offset = 0;
        plain.running.args[i] = opdock_tensor_value(tensor);
    }
    opdock_plan plan;
    if (taken == (specimens_query(&plain, subject->scope, &plan) != OPDOCK_ERROR_UNSUPPORTED))
        return NULL;
    return formatted("rule 19: it %s the call, but %s the same shapes in contiguous buffers",
                     taken ? "takes" : "declines", taken ? "declines" : "takes");
}

static bool has_floats(const opdock_case *parsed) {
    for (uint32_t i = 0; i < parsed->count; i++)
        if (parsed->args[i].tag == OPDOCK_TAG_FLOAT ||
            (parsed->args[i].tag == OPDOCK_TAG_TENSOR &&
             opdock_is_float(opdock_type_of(parsed->tensors[i].dtype))))
            return true;
    return false;
}

char *audit_flushing(const struct subject *subject) {
    const struct manner manner = {.scope = subject->scope, .flushing = true};
    const char *problem = has_floats(subject->all->parsed)
                              ? specimens_try(subject->all, subject->team, manner)
                              : NULL;
    return problem ? formatted("rule 20: where the host has flush-to-zero on: %s", bare(problem))
                   : NULL;
}

char *audit_impl(const struct subject *subject) {
    char *problem = try_again(subject);
    if (!problem)
        problem = try_flags(subject);
    if (!problem && !subject->team->members->comm)
        problem = try_threads(subject);
    if (!problem && subject->first)
        problem = try_after_other_context(subject);
    return problem;
}
