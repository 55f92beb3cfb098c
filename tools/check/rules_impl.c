/* Rules 5, 6, 14 to 17, 19 and 20: tests that an implementation treats a case alike however it
 * is run. */
#include "check/rules.h"

#include <opdock/sdk/number.h>

#include <stdlib.h>
#include <string.h>

/* Skips the "rule N: " that starts a message of run_and_verify. */
static const char *without_rule(const char *problem) {
    return strchr(problem, ':') + 2;
}

static char *test_repeats(const struct impl_test *test) {
    static const int scratch_bytes[] = {0xff, 0, 0x5a};
    const uint64_t first_hash = test->buffers->output_hash;
    opdock_plan plan;
    if (check_buffers_query(test->buffers, test->scope, &plan) != OPDOCK_OK)
        return format_string("rule 17: it took the call, and then declined it");
    for (size_t run = 0; run < sizeof scratch_bytes / sizeof *scratch_bytes; run++) {
        const char *problem =
            run_and_verify(test->buffers, test->ranks,
                           (struct run_settings){.scope = test->scope,
                                                 .scratch_bytes = plan.scratch_bytes,
                                                 .scratch_byte = scratch_bytes[run]});
        if (problem)
            return strstr(problem, "rule 14") == problem
                       ? must(strdup(problem))
                       : format_string("rule 15: run again, it failed: %s", without_rule(problem));
        if (test->buffers->output_hash != first_hash)
            return format_string("rule 15: the same call gave other bits");
    }
    return NULL;
}

static char *test_flag(const struct impl_test *test, const char *setting) {
    const struct session *session = test->session;
    char *flags = format_string("%s%s", session->flags, setting);
    opdock_scope *scope = NULL;
    opdock_plan plan;
    const char *problem = NULL;
    crash_report_activity("%s had %s with %s (rule 16)", test->impl, test->case_text, setting);
    if (opdock_scope_create(session->context, flags, test->impl, &scope) == OPDOCK_OK &&
        check_buffers_query(test->buffers, scope, &plan) == OPDOCK_OK)
        problem = run_and_verify(test->buffers, test->ranks, (struct run_settings){.scope = scope});
    opdock_scope_destroy(scope);
    free(flags);
    return problem ? format_string("rule 16: with %s: %s", setting, without_rule(problem)) : NULL;
}

static char *test_flags(const struct impl_test *test) {
    struct string_list settings = {0};
    char *problem = NULL;
    session_flag_settings(test->session, opdock_op_describe(test->buffers->parsed->op)->name,
                          test->impl, &settings);
    for (size_t i = 0; i < settings.count && !problem; i++)
        problem = test_flag(test, settings.items[i]);
    string_list_free(&settings);
    return problem;
}

struct thread_run {
    struct ranks ranks;
    struct check_buffers *buffers;
    struct run_settings settings;
    const char *problem;
};

static void *run_on_thread(void *argument) {
    struct thread_run *run = argument;
    run->problem = run_and_verify(run->buffers, &run->ranks, run->settings);
    return NULL;
}

/* Runs the case on two threads, each with its own stream and inputs. Collectives skip this,
 * since their ranks are threads already. */
static char *test_two_threads(const struct impl_test *test) {
    opdock_device *device = test->buffers->device;
    pthread_barrier_t start;
    pthread_t thread;
    struct thread_run *runs = must(calloc(2, sizeof *runs));
    crash_report_activity("%s had %s on two threads (rule 6)", test->impl, test->case_text);
    pthread_barrier_init(&start, NULL, 2);
    for (size_t i = 0; i < 2; i++) {
        runs[i].ranks = (struct ranks){.count = 1, .members = {{.device = device}}};
        runs[i].settings = (struct run_settings){.scope = test->scope, .start = &start};
        opdock_stream_create(device, &runs[i].ranks.members->stream);
    }
    runs[0].buffers = test->buffers;
    runs[1].buffers = check_buffers_create(&runs[1].ranks, test->buffers->parsed, test->case_text,
                                           ~test->session->seed);
    char *problem = NULL;
    if (*runs[1].buffers->problem || pthread_create(&thread, NULL, run_on_thread, &runs[1]) != 0) {
        problem = format_string("no second thread could start: %s", runs[1].buffers->problem);
    } else {
        run_on_thread(&runs[0]);
        pthread_join(thread, NULL);
        const char *found = runs[0].problem ? runs[0].problem : runs[1].problem;
        problem =
            found ? format_string("rule 6: beside another thread: %s", without_rule(found)) : NULL;
    }
    check_buffers_destroy(runs[1].buffers);
    ranks_stop(&runs[0].ranks);
    ranks_stop(&runs[1].ranks);
    pthread_barrier_destroy(&start);
    free(runs);
    return problem;
}

static char *test_after_second_context(const struct impl_test *test) {
    crash_report_activity("%s had %s after a second context closed (rule 5)", test->impl,
                          test->case_text);
    if (open_in_second_context(test->session, test->buffers->device) != OPDOCK_OK)
        return format_string("rule 5: in a second context: %s", opdock_last_error());
    const char *problem =
        run_and_verify(test->buffers, test->ranks, (struct run_settings){.scope = test->scope});
    return problem
               ? format_string("rule 5: after a second context closed: %s", without_rule(problem))
               : NULL;
}

/* All ranks must choose alike, and another rank may hold the same shapes in contiguous buffers. */
char *check_same_choice_rule(const struct impl_test *test, bool accepted) {
    if (!test->ranks->members->comm)
        return NULL;
    struct check_buffers contiguous = *test->buffers;
    for (uint32_t i = 0; i < contiguous.parsed->count; i++) {
        if (contiguous.tested.args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        opdock_tensor *tensor = &contiguous.tested.tensors[i];
        tensor->data = NULL;
        tensor->strides = NULL;
        tensor->byte_offset = 0;
        contiguous.tested.args[i] = opdock_tensor_value(tensor);
    }
    opdock_plan plan;
    if (accepted ==
        (check_buffers_query(&contiguous, test->scope, &plan) != OPDOCK_ERROR_UNSUPPORTED))
        return NULL;
    return format_string("rule 19: it %s the call, but %s the same shapes in contiguous buffers",
                         accepted ? "takes" : "declines", accepted ? "declines" : "takes");
}

static bool has_floats(const opdock_case *parsed) {
    for (uint32_t i = 0; i < parsed->count; i++)
        if (parsed->args[i].tag == OPDOCK_TAG_FLOAT ||
            (parsed->args[i].tag == OPDOCK_TAG_TENSOR &&
             opdock_is_float(opdock_type_of(parsed->tensors[i].dtype))))
            return true;
    return false;
}

char *check_flush_to_zero_rule(const struct impl_test *test) {
    const struct run_settings settings = {.scope = test->scope, .flush_to_zero = true};
    const char *problem = has_floats(test->buffers->parsed)
                              ? run_and_verify(test->buffers, test->ranks, settings)
                              : NULL;
    return problem ? format_string("rule 20: where the host has flush-to-zero on: %s",
                                   without_rule(problem))
                   : NULL;
}

char *check_impl_rules(const struct impl_test *test) {
    char *problem = test_repeats(test);
    if (!problem)
        problem = test_flags(test);
    if (!problem && !test->ranks->members->comm)
        problem = test_two_threads(test);
    if (!problem && test->is_first)
        problem = test_after_second_context(test);
    return problem;
}
