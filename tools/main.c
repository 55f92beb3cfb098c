/* Sets up a session, runs one subcommand in it and cleans up. */
#include "bench/bench.h"
#include "check/check.h"
#include "common/files.h"
#include "inspect/inspect.h"
#include "run/run.h"
#include "tune/tune.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static enum exit_status (*const subcommands[])(struct session *session) = {
    [LIST] = list_main,   [RUN] = run_main,     [EXPLAIN] = explain_main,
    [CHECK] = check_main, [BENCH] = bench_main, [TUNE] = tune_main};

static enum exit_status run_subcommand(struct session *session, enum subcommand subcommand) {
    if (session->ranks > 2) /* ranks whose streams share a queue would block each other */
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    if (session->plugin && check_plugin_prepare(session) != EXIT_DONE)
        return EXIT_USAGE;
    enum exit_status status = session->list_only ? EXIT_DONE : destinations_open(session);
    if (status == EXIT_DONE)
        status = report_usage(opdock_open(session->config, &session->context));
    if (status == EXIT_DONE)
        status = report_status(
            opdock_scope_create(session->context, session->flags, session->impl, &session->scope));
    return status == EXIT_DONE ? subcommands[subcommand](session) : status;
}

/* If a standard descriptor stayed closed, a file could get its number and the command's output. */
static void occupy_standard_descriptors(void) {
    for (int standard = 0; standard <= STDERR_FILENO; standard++)
        if (fcntl(standard, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            return;
}

int main(int argc, char **argv) {
    struct session session = {.ranks = 2};
    enum subcommand subcommand = NO_SUBCOMMAND;
    occupy_standard_descriptors();
    signal(SIGXFSZ, SIG_IGN); /* a write past the size limit then fails, and is cleaned up */
    enum exit_status status = command_line_read(argv + (argc > 0), &session, &subcommand);
    if (subcommand != NO_SUBCOMMAND)
        status = run_subcommand(&session, subcommand);
    opdock_scope_destroy(session.scope);
    opdock_close(session.context);
    crash_report_activity(NULL);
    json_free(session.listing);
    destinations_close(&session);
    string_list_free(&session.operands);
    string_list_free(&session.outputs);
    free(session.flags);
    if (fflush(stdout) != 0 || ferror(stdout))
        status = print_error(EXIT_FAILED, "cannot write the output: %s", strerror(errno));
    return (int)status;
}
