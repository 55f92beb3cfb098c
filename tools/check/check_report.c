/* Prints the results of `opdock check`, as text or JSON. */
#include "check/check_report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void write_counts(opdock_text *json, struct counts counts) {
    opdock_json_int(json, "passed", counts.passed);
    opdock_json_int(json, "declined", counts.declined);
    opdock_json_int(json, "failed", counts.failed);
}

static void print_counts(struct counts counts) {
    printf("%" PRId64 " passed, %" PRId64 " declined, %" PRId64 " failed\n", counts.passed,
           counts.declined, counts.failed);
}

static void add_quoted_option(opdock_text *text, const char *option, const char *value) {
    if (!value || !*value)
        return;
    opdock_text_add(text, "%s '", option);
    for (; *value; value++)
        opdock_text_add(text, *value == '\'' ? "'\\%c'" : "%c", *value);
    opdock_text_add(text, "'");
}

void check_report_failure(struct check *check, const char *case_text, const char *impl,
                          const char *problem) {
    const struct session *session = check->session;
    const char *device = check->device ? opdock_device_describe(check->device)->name : NULL;
    opdock_text text = {0};
    opdock_text_add(&text, "opdock check --seed %" PRIu64, session->seed);
    if (check->ranks.members->comm)
        opdock_text_add(&text, " --ranks %d", check->ranks.count);
    add_quoted_option(&text, " --config", session->config);
    add_quoted_option(&text, " --device", session->device_name ? session->device_name : device);
    add_quoted_option(&text, " --plugin", session->plugin);
    add_quoted_option(&text, " --impl", case_text ? impl : NULL);
    add_quoted_option(&text, " --flag", session->flags);
    add_quoted_option(&text, "", case_text);
    char *rerun = must(opdock_text_take(&text));
    opdock_json_open(&check->failures, NULL, '{');
    opdock_json_string(&check->failures, "case", case_text);
    opdock_json_string(&check->failures, "device", device);
    opdock_json_string(&check->failures, "impl", impl);
    opdock_json_string(&check->failures, "problem", problem);
    opdock_json_string(&check->failures, "rerun", rerun);
    opdock_json_close(&check->failures, '}');
    show_progress(NULL);
    if (!session->json)
        printf("FAILED %s: %s\n  %s\n", impl, problem, rerun);
    free(rerun);
}

void check_report_counts(struct check *check, const char *op, const char *impl,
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
    show_progress(NULL);
    if (!check->session->json) {
        printf("%-8s %-18s %-16s ", device ? device : "", op, impl);
        print_counts(counts);
    }
}

void check_report_rules(struct check *check, const char *label, struct rule_results *rules) {
    const char *plugin = check->session->plugin;
    for (size_t i = 0; i < rules->problems.count; i++)
        check_report_failure(check, NULL, plugin, rules->problems.items[i]);
    const struct counts counts = {rules->passed, 0, (int64_t)rules->problems.count};
    if (counts.passed || counts.failed)
        check_report_counts(check, label, plugin, counts);
    string_list_free(&rules->problems);
    rules->passed = 0;
}

void check_report_summary(struct check *check, const char *results, const char *failures) {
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
