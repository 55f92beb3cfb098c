/* Declares the tests of the rules in docs/rules.md, which `opdock check --plugin` adds to a
 * check. */
#ifndef OPDOCK_TOOLS_RULES_H
#define OPDOCK_TOOLS_RULES_H

#include "check/check.h"
#include "check/check_buffers.h"

/* The results of testing rules. It starts as all zeros. */
struct rule_results {
    int64_t passed;
    struct string_list problems;
};

/* ---- rules.c ---- */

/* Counts one test of a rule, stores the message if it failed, and returns `passed`. */
bool rule_expect(struct rule_results *results, bool passed, int rule, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* Opens the device in a second context, and closes that context again. */
opdock_status open_in_second_context(const struct session *session, const opdock_device *device);

/* ---- rules_library.c, rules_ops.c and rules_device.c, which need the session's listing ---- */

void check_library_rules(const struct session *session, struct rule_results *results);
/* Tests the ops that the plugin defines. */
void check_op_rules(const struct session *session, struct rule_results *results);
/* These two do nothing unless the plugin drives the device. Call the second after the device's
 * cases, since a plugin that fails it may be unable to run them afterwards. */
void check_device_rules(const struct session *session, opdock_device *device,
                        struct rule_results *results);
void check_second_context_rule(const struct session *session, opdock_device *device,
                               struct rule_results *results);

/* ---- rules_impl.c. Each function returns NULL, or a problem that the caller frees. ---- */

/* One implementation on one case. */
struct impl_test {
    const struct session *session;
    struct ranks *ranks;
    struct check_buffers *buffers;
    const char *case_text, *impl;
    const opdock_scope *scope;
    bool is_first; /* the implementation has passed no case of this op yet */
};

/* Tests that a collective accepts or declines the case whatever its strides and addresses. */
char *check_same_choice_rule(const struct impl_test *test, bool accepted);
/* Reruns a case that has just passed: with dirty scratch, other flags, two threads and so on. */
char *check_impl_rules(const struct impl_test *test);
/* Reruns a case that has just passed with flush-to-zero on. This is part of every op's contract, so
 * it also runs without --plugin. */
char *check_flush_to_zero_rule(const struct impl_test *test);

#endif
