/* Rule 4: reports what was going on if a plugin crashes or exits the process. */
#include "check/check.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool active;
static char activity[1024];

static void report_and_exit(const char *how) {
    const char *const parts[] = {"\nFAILED: rule 4: the process ", how, " while ", activity, "\n"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0)
            break;
    _exit(EXIT_FAILED);
}

static void on_crash(int number) {
    report_and_exit(number == SIGABRT ? "was aborted" : "crashed");
}

/* A plugin's exit(0) must not pass for success. */
static void on_process_exit(void) {
    fflush(stdout);
    if (active)
        report_and_exit("was made to exit");
}

void crash_report_install(void) {
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    setvbuf(stdout, NULL, _IOLBF, 0);
    active = true;
    crash_report_activity(
        "plugins loaded and devices opened; with \"probe: true\", opdock list says which");
    atexit(on_process_exit);
    for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++)
        signal(crashes[i], on_crash);
}

void crash_report_activity(const char *format, ...) {
    active &= format != NULL;
    if (!active)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(activity, sizeof activity, format, args);
    va_end(args);
}
