/* opdock check */
#include "check/rules.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FAILURES_SHOWN = 3 }; /* for each op and implementation */

struct counts {
    int64_t passed, declined, failed;
};

struct check {
    struct session *session;
    opdock_device *device;
    struct team team;
    struct counts total;
    bool ran;                      /* a case, or the test of a device */
    opdock_text results, failures; /* JSON */

    /* Of the op whose cases are running. */
    const opdock_op *op;
    struct words impls;
    opdock_scope **scopes;
    struct counts *counts;
};

static void write_counts(opdock_text *json, struct counts counts) {
    opdock_json_int(json, "passed", counts.passed);
    opdock_json_int(json, "declined", counts.declined);
    opdock_json_int(json, "failed", counts.failed);
}

static void print_counts(struct counts counts) {
    printf("%" PRId64 " passed, %" PRId64 " declined, %" PRId64 " failed\n", counts.passed,
           counts.declined, counts.failed);
}

static void add_shell_word(opdock_text *text, const char *option, const char *word) {
    if (!word || !*word)
        return;
    opdock_text_add(text, "%s '", option);
    for (; *word; word++)
        opdock_text_add(text, *word == '\'' ? "'\\%c'" : "%c", *word);
    opdock_text_add(text, "'");
}

/* `spelled` is NULL for a rule that no case tests. */
static void show_failure(struct check *check, const char *spelled, const char *impl,
                         const char *problem) {
    const struct session *session = check->session;
    const char *device = check->device ? opdock_device_describe(check->device)->name : NULL;
    opdock_text text = {0};
    opdock_text_add(&text, "opdock check --seed %" PRIu64, session->seed);
    if (check->team.members->comm)
        opdock_text_add(&text, " --ranks %d", check->team.ranks);
    add_shell_word(&text, " --config", session->config);
    add_shell_word(&text, " --device", session->device_name ? session->device_name : device);
    add_shell_word(&text, " --plugin", session->plugin);
    add_shell_word(&text, " --impl", spelled ? impl : NULL);
    add_shell_word(&text, " --flag", session->flags);
    add_shell_word(&text, "", spelled);
    char *rerun = must(opdock_text_take(&text));
    opdock_json_open(&check->failures, NULL, '{');
    opdock_json_string(&check->failures, "case", spelled);
    opdock_json_string(&check->failures, "device", device);
    opdock_json_string(&check->failures, "impl", impl);
    opdock_json_string(&check->failures, "problem", problem);
    opdock_json_string(&check->failures, "rerun", rerun);
    opdock_json_close(&check->failures, '}');
    progress(NULL);
    if (!session->json)
        printf("FAILED %s: %s\n  %s\n", impl, problem, rerun);
    free(rerun);
}

static enum exit_status begin_op(struct check *check, const opdock_case *parsed) {
    const struct session *session = check->session;
    int routed = 0;
    enum exit_status status =
        session_candidates(session, check->device, parsed, &check->impls, &routed);
    check->op = parsed->op;
    check->scopes = must(calloc(check->impls.count + 1, sizeof(void *)));
    check->counts = must(calloc(check->impls.count + 1, sizeof *check->counts));
    for (size_t i = 0; i < check->impls.count && status == EXIT_DONE; i++)
        status = report(opdock_scope_create(session->context, session->flags, check->impls.items[i],
                                            &check->scopes[i]));
    return status;
}

static void add_result(struct check *check, const char *op, const char *impl,
                       struct counts counts) {
    const char *device = check->device ? opdock_device_describe(check->device)->name : NULL;
    check->total.passed += counts.passed;
    check->total.declined += counts.declined;
    check->total.failed += counts.failed;
    opdock_json_open(&check->results, NULL, '{');
    opdock_json_string(&check->results, "device", device);
    opdock_json_string(&check->results, "op", op);
    opdock_json_string(&check->results, "impl", impl);
    write_counts(&check->results, counts);
    opdock_json_close(&check->results, '}');
    progress(NULL);
    if (!check->session->json) {
        printf("%-8s %-18s %-16s ", device ? device : "", op, impl);
        print_counts(counts);
    }
}

/* Reports the findings of an audit that needs no case, and frees them. */
static void add_findings(struct check *check, const char *subject, struct findings *findings) {
    const char *plugin = check->session->plugin;
    for (size_t i = 0; i < findings->problems.count; i++)
        show_failure(check, NULL, plugin, findings->problems.items[i]);
    const struct counts counts = {findings->passed, 0, (int64_t)findings->problems.count};
    if (counts.passed || counts.failed)
        add_result(check, subject, plugin, counts);
    words_free(&findings->problems);
    findings->passed = 0;
}

static void end_op(struct check *check) {
    for (size_t i = 0; i < check->impls.count; i++) {
        add_result(check, opdock_op_describe(check->op)->name, check->impls.items[i],
                   check->counts[i]);
        opdock_scope_destroy(check->scopes[i]);
    }
    words_free(&check->impls);
    free(check->scopes);
    free(check->counts);
    check->scopes = NULL;
    check->counts = NULL;
    check->op = NULL;
}

static void try_impl(struct check *check, const char *spelled, struct specimen *all, size_t impl) {
    const char *name = check->impls.items[impl];
    struct counts *counts = &check->counts[impl];
    opdock_plan plan;
    audit_doing("%s had %s", name, spelled);
    const struct subject subject = {check->session,      &check->team,   all, spelled, name,
                                    check->scopes[impl], !counts->passed};
    const bool taken = specimens_query(all, subject.scope, &plan) != OPDOCK_ERROR_UNSUPPORTED;
    char *problem = check->session->plugin ? audit_choice(&subject, taken) : NULL;
    if (!taken && !problem) {
        counts->declined++;
        return;
    }
    const char *found =
        problem ? NULL : specimens_try(all, &check->team, (struct manner){.scope = subject.scope});
    if (found)
        problem = must(strdup(found));
    if (!problem && check->session->plugin)
        problem = audit_impl(&subject);
    if (!problem)
        problem = audit_flushing(&subject);
    check->ran = true;
    if (!problem)
        counts->passed++;
    else if (counts->failed++ < FAILURES_SHOWN)
        show_failure(check, spelled, name, problem);
    free(problem);
}

static enum exit_status try_impls(struct check *check, const char *spelled,
                                  const opdock_case *parsed) {
    struct team *team = &check->team;
    enum exit_status status = team_form(team, check->session, check->device, parsed);
    if (status != EXIT_DONE)
        return status;
    struct specimen *all = specimens_create(team, parsed, spelled, check->session->seed);
    if (*all->problem)
        status = complain(EXIT_FAILED, "%s: %s", spelled, all->problem);
    for (size_t i = 0; i < check->impls.count && status == EXIT_DONE; i++) {
        try_impl(check, spelled, all, i);
        status = team_form(team, check->session, check->device, parsed); /* anew, if it failed */
        specimens_enter(all, team);
    }
    specimens_destroy(all);
    return status;
}

static enum exit_status check_case(struct check *check, const char *spelled) {
    opdock_case *parsed = NULL;
    if (opdock_case_parse(check->session->context, spelled, &parsed) != OPDOCK_OK)
        return complain(EXIT_USAGE, "%s: %s", spelled, opdock_last_error());
    enum exit_status status = EXIT_DONE;
    audit_doing("it was asked about %s", spelled);
    if (parsed->op != check->op) {
        end_op(check);
        status = begin_op(check, parsed);
    }
    if (status == EXIT_DONE && check->impls.count)
        status = try_impls(check, spelled, parsed);
    opdock_case_free(parsed);
    return status;
}

static enum exit_status check_device(struct check *check, const char *name) {
    enum exit_status status =
        report(opdock_device_open(check->session->context, name, &check->device));
    if (status != EXIT_DONE)
        return status;
    struct words cases = {0};
    struct findings findings = {0};
    if (check->session->plugin)
        audit_device(check->session, check->device, &findings);
    const bool sound =
        !findings.problems.count; /* or its cases would fail for no fault of theirs */
    check->ran |= findings.passed > 0;
    add_findings(check, "(device)", &findings);
    if (sound)
        status = cases_choose(check->session, check->device, OPDOCK_FOR_CHECK, &cases);
    for (size_t i = 0; i < cases.count && status == EXIT_DONE; i++) {
        progress("%s: %zu of %zu: %s", name, i + 1, cases.count, cases.items[i]);
        status = check_case(check, cases.items[i]);
    }
    end_op(check);
    team_disband(&check->team);
    if (check->session->plugin && sound)
        audit_shared_device(check->session, check->device, &findings);
    add_findings(check, "(two contexts)", &findings);
    words_free(&cases);
    return status;
}

static enum exit_status check_plugin(struct check *check) {
    struct findings findings = {0};
    const enum exit_status status = session_list(check->session);
    if (status != EXIT_DONE)
        return status;
    audit_library(check->session, &findings);
    add_findings(check, "(library)", &findings);
    audit_ops(check->session, &findings);
    add_findings(check, "(ops)", &findings);
    return EXIT_DONE;
}

static void print_summary(struct check *check, const char *results, const char *failures) {
    if (!check->session->json) {
        print_counts(check->total);
        return;
    }
    opdock_text json = {0};
    opdock_json_open(&json, NULL, '{');
    write_counts(&json, check->total);
    opdock_text_add(&json, ", \"results\": [%s], \"failures\": [%s]", results, failures);
    print_json_object(&json);
}

enum exit_status check_main(struct session *session) {
    if (session->list_only)
        return cases_list(session, OPDOCK_FOR_CHECK);
    struct check check = {.session = session};
    struct words devices = {0};
    enum exit_status status = session->plugin ? check_plugin(&check) : EXIT_DONE;
    if (session->device_name)
        words_add(&devices, session->device_name);
    else if (status == EXIT_DONE)
        status = session_names(session, "devices", &devices);
    session->device_has_index |= !session->device_name;
    for (size_t i = 0; i < devices.count && status == EXIT_DONE; i++)
        status = check_device(&check, devices.items[i]);
    char *results = must(opdock_text_take(&check.results));
    char *failures = must(opdock_text_take(&check.failures));
    if (status == EXIT_DONE) {
        print_summary(&check, results, failures);
        if (check.total.failed)
            status = EXIT_FAILED;
        else if (!check.ran)
            status = complain(EXIT_FAILED, "no case ran");
    }
    free(results);
    free(failures);
    words_free(&devices);
    return status;
}
