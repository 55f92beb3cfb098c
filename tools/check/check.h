/* Declares the subcommand that tests implementations against the reference. */
#ifndef OPDOCK_TOOLS_CHECK_H
#define OPDOCK_TOOLS_CHECK_H

#include "common/common.h"

/* ---- check.c ---- */

/* Validates --plugin and installs the crash report. Call it before the context opens. */
enum exit_status check_plugin_prepare(struct session *session);
enum exit_status check_main(struct session *session);

/* ---- crash_report.c ---- */

/* From now on, a crash or a call of exit is reported as a broken rule. */
void crash_report_install(void);
/* Sets the activity that such a report names. NULL says that the plugin is done. */
void crash_report_activity(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
