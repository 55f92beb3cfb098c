/* Declares the state of a running check, and the functions that report its results. */
#ifndef OPDOCK_TOOLS_CHECK_REPORT_H
#define OPDOCK_TOOLS_CHECK_REPORT_H

#include "check/rules.h"

struct counts {
    int64_t passed, declined, failed;
};

struct check {
    struct session *session;
    opdock_device *device;
    struct ranks ranks;
    struct counts total;
    bool ran;                      /* a case or the test of a device has run */
    opdock_text results, failures; /* JSON */

    /* The op whose cases are running, and its implementations with a scope and counts for each. */
    const opdock_op *op;
    struct string_list impls;
    opdock_scope **scopes;
    struct counts *counts;
};

/* Reports a failure and how to rerun it. `case_text` is NULL for a rule that needs no case. */
void check_report_failure(struct check *check, const char *case_text, const char *impl,
                          const char *problem);
/* Reports an implementation's counts for one op, and adds them to the total. */
void check_report_counts(struct check *check, const char *op, const char *impl,
                         struct counts counts);
/* Reports and clears the results of rules that need no case. `label` stands in for the op. */
void check_report_rules(struct check *check, const char *label, struct rule_results *rules);
/* Prints the total, or with --json the whole report. */
void check_report_summary(struct check *check, const char *results, const char *failures);

#endif
