/* What `opdock check --plugin` adds to a check: the rules of docs/rules.md. */
#ifndef OPDOCK_TOOLS_AUDIT_H
#define OPDOCK_TOOLS_AUDIT_H

#include "check/check_buffers.h"

/* Starts as all zeros. */
struct findings {
    int64_t passed;
    struct words problems;
};

/* ---- audit.c ---- */

/* Before the context opens. From then on, a crash or an exit is a failure that says where. */
enum exit_status audit_prepare(struct session *session);
/* Says what is going on, for that message; NULL once the plugin can do no more harm. */
void audit_doing(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Counts one test of a rule, and returns `kept`. */
bool audit_judge(struct findings *findings, bool kept, int rule, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* Opens the device in a second context, and closes that. */
opdock_status audit_come_and_go(const struct session *session, const opdock_device *device);

/* ---- audit_library.c, audit_ops.c, audit_device.c. They need the session's listing. ---- */

void audit_library(const struct session *session, struct findings *findings);
/* Of the ops that the plugin defines. */
void audit_ops(const struct session *session, struct findings *findings);
/* These find nothing unless the plugin drives the device. The second comes after its cases, since
 * a plugin that fails it may be unfit for them. */
void audit_device(const struct session *session, opdock_device *device, struct findings *findings);
void audit_shared_device(const struct session *session, opdock_device *device,
                         struct findings *findings);

/* ---- audit_impl.c ---- */

/* An implementation, and a case. */
struct subject {
    const struct session *session;
    struct team *team;
    struct specimen *all;
    const char *spelled, *impl;
    const opdock_scope *scope;
    bool first; /* of its cases */
};

/* These give NULL, or a problem to be freed. The last two are for a case that it has just got
 * right. Every check asks the last, since what it tests is part of each op's contract. */
char *audit_choice(const struct subject *subject, bool taken);
char *audit_impl(const struct subject *subject);
char *audit_flushing(const struct subject *subject);

#endif
