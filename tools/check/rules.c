#include "check/rules.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool auditing;
static char activity[1024];

static void give_up(const char *how) {
    const char *const parts[] = {"\nFAILED: rule 4: the process ", how, " while ", activity, "\n"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0)
            break;
    _exit(EXIT_FAILED);
}

static void on_crash(int number) {
    give_up(number == SIGABRT ? "was aborted" : "crashed");
}

/* A plugin's exit(0) must not pass for success. */
static void on_ending(void) {
    fflush(stdout);
    if (auditing)
        give_up("was made to exit");
}

enum exit_status audit_prepare(struct session *session) {
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    const char *plugin = session->plugin;
    const size_t length = strlen(plugin);
    if (strpbrk(plugin, "/."))
        return complain(EXIT_USAGE, "--plugin takes a plugin's name, not \"%s\"", plugin);
    if (session->impl && (strncmp(session->impl, plugin, length) != 0 ||
                          (session->impl[length] && session->impl[length] != '/')))
        return complain(EXIT_USAGE, "--impl %s is not of the plugin %s", session->impl, plugin);
    session->impl = session->impl ? session->impl : plugin;
    setvbuf(stdout, NULL, _IOLBF, 0);
    auditing = true;
    audit_doing("plugins loaded and devices opened; with \"probe: true\", opdock list says which");
    atexit(on_ending);
    for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++)
        signal(crashes[i], on_crash);
    return EXIT_DONE;
}

void audit_doing(const char *format, ...) {
    auditing &= format != NULL;
    if (!auditing)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(activity, sizeof activity, format, args);
    va_end(args);
}

bool audit_judge(struct findings *findings, bool kept, int rule, const char *format, ...) {
    findings->passed += kept;
    if (kept)
        return true;
    char problem[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(problem, sizeof problem, format, args);
    va_end(args);
    words_take(&findings->problems, formatted("rule %d: %s", rule, problem));
    return false;
}

opdock_status audit_come_and_go(const struct session *session, const opdock_device *device) {
    opdock_context *context = NULL;
    opdock_device *twin = NULL;
    opdock_status status = opdock_open(session->config, &context);
    if (status == OPDOCK_OK)
        status = opdock_device_open(context, opdock_device_describe(device)->name, &twin);
    opdock_close(context);
    return status;
}
