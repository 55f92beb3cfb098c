/* opdock check: runs each case on each implementation of each device. */
#include "check/check.h"

#include "check/check_report.h"

#include <stdlib.h>
#include <string.h>

enum { FAILURES_SHOWN = 3 }; /* for each op and implementation */

static enum exit_status begin_op(struct check *check, const opdock_case *parsed) {
    const struct session *session = check->session;
    int routed = 0;
    enum exit_status status =
        session_candidates(session, check->device, parsed, &check->impls, &routed);
    check->op = parsed->op;
    check->scopes = must(calloc(check->impls.count + 1, sizeof(void *)));
    check->counts = must(calloc(check->impls.count + 1, sizeof *check->counts));
    for (size_t i = 0; i < check->impls.count && status == EXIT_DONE; i++)
        status = report_status(opdock_scope_create(session->context, session->flags,
                                                   check->impls.items[i], &check->scopes[i]));
    return status;
}

static void end_op(struct check *check) {
    for (size_t i = 0; i < check->impls.count; i++) {
        check_report_counts(check, opdock_op_describe(check->op)->name, check->impls.items[i],
                            check->counts[i]);
        opdock_scope_destroy(check->scopes[i]);
    }
    string_list_free(&check->impls);
    free(check->scopes);
    free(check->counts);
    check->scopes = NULL;
    check->counts = NULL;
    check->op = NULL;
}

static void check_impl(struct check *check, const char *case_text, struct check_buffers *buffers,
                       size_t impl) {
    const char *name = check->impls.items[impl];
    struct counts *counts = &check->counts[impl];
    opdock_plan plan;
    crash_report_activity("%s had %s", name, case_text);
    const struct impl_test test = {.session = check->session,
                                   .ranks = &check->ranks,
                                   .buffers = buffers,
                                   .case_text = case_text,
                                   .impl = name,
                                   .scope = check->scopes[impl],
                                   .is_first = !counts->passed};
    const bool accepted =
        check_buffers_query(buffers, test.scope, &plan) != OPDOCK_ERROR_UNSUPPORTED;
    char *problem = check->session->plugin ? check_same_choice_rule(&test, accepted) : NULL;
    if (!accepted && !problem) {
        counts->declined++;
        return;
    }
    const char *found = problem ? NULL
                                : run_and_verify(buffers, &check->ranks,
                                                 (struct run_settings){.scope = test.scope});
    if (found)
        problem = must(strdup(found));
    if (!problem && check->session->plugin)
        problem = check_impl_rules(&test);
    if (!problem)
        problem = check_flush_to_zero_rule(&test);
    check->ran = true;
    if (!problem)
        counts->passed++;
    else if (counts->failed++ < FAILURES_SHOWN)
        check_report_failure(check, case_text, name, problem);
    free(problem);
}

static enum exit_status check_impls(struct check *check, const char *case_text,
                                    const opdock_case *parsed) {
    struct ranks *ranks = &check->ranks;
    enum exit_status status = ranks_start(ranks, check->session, check->device, parsed);
    if (status != EXIT_DONE)
        return status;
    struct check_buffers *buffers =
        check_buffers_create(ranks, parsed, case_text, check->session->seed);
    if (*buffers->problem)
        status = print_error(EXIT_FAILED, "%s: %s", case_text, buffers->problem);
    for (size_t i = 0; i < check->impls.count && status == EXIT_DONE; i++) {
        check_impl(check, case_text, buffers, i);
        /* The ranks restart if a collective has failed. */
        status = ranks_start(ranks, check->session, check->device, parsed);
        check_buffers_set_comms(buffers, ranks);
    }
    check_buffers_destroy(buffers);
    return status;
}

static enum exit_status check_case(struct check *check, const char *case_text) {
    opdock_case *parsed = NULL;
    if (opdock_case_parse(check->session->context, case_text, &parsed) != OPDOCK_OK)
        return print_error(EXIT_USAGE, "%s: %s", case_text, opdock_last_error());
    enum exit_status status = EXIT_DONE;
    crash_report_activity("it was asked about %s", case_text);
    if (skips_packing(parsed, case_text)) {
        end_op(check);
    } else if (parsed->op != check->op) {
        end_op(check);
        status = begin_op(check, parsed);
    }
    if (status == EXIT_DONE && check->impls.count)
        status = check_impls(check, case_text, parsed);
    opdock_case_free(parsed);
    return status;
}

static enum exit_status check_device(struct check *check, const char *name) {
    enum exit_status status =
        report_status(opdock_device_open(check->session->context, name, &check->device));
    if (status != EXIT_DONE)
        return status;
    struct string_list cases = {0};
    struct rule_results rules = {0};
    if (check->session->plugin)
        check_device_rules(check->session, check->device, &rules);
    /* A broken device would fail cases that its implementations get right. */
    const bool device_works = !rules.problems.count;
    check->ran |= rules.passed > 0;
    check_report_rules(check, "(device)", &rules);
    if (device_works)
        status = cases_choose(check->session, check->device, OPDOCK_FOR_CHECK, &cases);
    for (size_t i = 0; i < cases.count && status == EXIT_DONE; i++) {
        show_progress("%s: %zu of %zu: %s", name, i + 1, cases.count, cases.items[i]);
        status = check_case(check, cases.items[i]);
    }
    end_op(check);
    ranks_stop(&check->ranks);
    if (check->session->plugin && device_works)
        check_second_context_rule(check->session, check->device, &rules);
    check_report_rules(check, "(two contexts)", &rules);
    string_list_free(&cases);
    return status;
}

static enum exit_status check_plugin(struct check *check) {
    struct rule_results rules = {0};
    const enum exit_status status = session_load_listing(check->session);
    if (status != EXIT_DONE)
        return status;
    check_library_rules(check->session, &rules);
    check_report_rules(check, "(library)", &rules);
    check_op_rules(check->session, &rules);
    check_report_rules(check, "(ops)", &rules);
    return EXIT_DONE;
}

enum exit_status check_plugin_prepare(struct session *session) {
    const char *plugin = session->plugin;
    const size_t length = strlen(plugin);
    if (strpbrk(plugin, "/."))
        return print_error(EXIT_USAGE, "--plugin takes a plugin's name, not \"%s\"", plugin);
    if (session->impl && (strncmp(session->impl, plugin, length) != 0 ||
                          (session->impl[length] && session->impl[length] != '/')))
        return print_error(EXIT_USAGE, "--impl %s is not of the plugin %s", session->impl, plugin);
    session->impl = session->impl ? session->impl : plugin;
    crash_report_install();
    return EXIT_DONE;
}

enum exit_status check_main(struct session *session) {
    if (session->list_only)
        return cases_list(session, OPDOCK_FOR_CHECK);
    struct check check = {.session = session};
    struct string_list devices = {0};
    enum exit_status status = session->plugin ? check_plugin(&check) : EXIT_DONE;
    if (session->device_name)
        string_list_add(&devices, session->device_name);
    else if (status == EXIT_DONE)
        status = session_names(session, "devices", &devices);
    session->device_has_index |= !session->device_name;
    for (size_t i = 0; i < devices.count && status == EXIT_DONE; i++)
        status = check_device(&check, devices.items[i]);
    char *results = must(opdock_text_take(&check.results));
    char *failures = must(opdock_text_take(&check.failures));
    if (status == EXIT_DONE) {
        check_report_summary(&check, results, failures);
        if (check.total.failed)
            status = EXIT_FAILED;
        else if (!check.ran)
            status = print_error(EXIT_FAILED, "no case ran");
    }
    free(results);
    free(failures);
    string_list_free(&devices);
    return status;
}
