/* Helps the tests of rules to record results and to open a second context. */
#include "check/rules.h"

#include <stdarg.h>

bool rule_expect(struct rule_results *results, bool passed, int rule, const char *format, ...) {
    results->passed += passed;
    if (passed)
        return true;
    char problem[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(problem, sizeof problem, format, args);
    va_end(args);
    string_list_take(&results->problems, format_string("rule %d: %s", rule, problem));
    return false;
}

opdock_status open_in_second_context(const struct session *session, const opdock_device *device) {
    opdock_context *context = NULL;
    opdock_device *second = NULL;
    opdock_status status = opdock_open(session->config, &context);
    if (status == OPDOCK_OK)
        status = opdock_device_open(context, opdock_device_describe(device)->name, &second);
    opdock_close(context);
    return status;
}
