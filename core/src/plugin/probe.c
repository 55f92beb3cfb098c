/* Tries a plugin in a separate program first, where a crash, hang or exit cannot harm the host.
 *
 * The program is spawned, since a fork of a threaded host could itself hang. It reports by
 * bytes on a pipe, not by its status: a plugin may exit with 0, and a host may reap its
 * children. */
#include "plugin/plugin.h"

#include <opdock/sdk/clock.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

/* Spawns the program in its own process group, with no terminal output. Returns an errno value.
 * A privileged host passes on none of its environment, which the program might not distrust. */
static int spawn(char *const *arguments, int pipe_end, pid_t *child) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    char *no_variables[] = {NULL};
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    int error = posix_spawn_file_actions_adddup2(&files, pipe_end, PROBE_DESCRIPTOR);
    for (int standard = 0; standard <= STDERR_FILENO && !error; standard++)
        error = posix_spawn_file_actions_addopen(&files, standard, "/dev/null", O_RDWR, 0);
    if (!error)
        error = posix_spawn(child, arguments[0], &files, &attributes, arguments,
                            getauxval(AT_SECURE) ? no_variables : environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

/* Leaves the child unreaped, so that its pid cannot pass to another process. */
static bool has_ended(pid_t child) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid;
}

enum outcome { NOT_STARTED, ENDED, TIMED_OUT, SURVIVED };

/* End of file on the pipe proves nothing, as another process may have inherited the pipe. A long
 * gap between two polls means that the host was suspended, and is not held against the plugin. */
static enum outcome await(pid_t child, int pipe_end, double seconds) {
    enum { POLL_MS = 20 };
    struct pollfd wanted = {.fd = pipe_end, .events = POLLIN};
    enum outcome outcome = NOT_STARTED;
    for (double left = seconds; left > 0;) {
        const double start = opdock_now();
        const bool ended = has_ended(child);
        char byte = 0;
        if (poll(&wanted, 1, ended ? 0 : POLL_MS) > 0 && read(pipe_end, &byte, 1) == 1) {
            if (byte == PROBE_SURVIVED)
                return SURVIVED;
            outcome = ENDED;
        } else if (ended) {
            return outcome;
        } else if (wanted.revents & POLLHUP) {
            poll(NULL, 0, 1);
        }
        const double gap = opdock_now() - start;
        left -= MIN(gap, 5 * POLL_MS / 1000.0);
    }
    return TIMED_OUT;
}

static opdock_status report_outcome(enum outcome outcome, int wait_status, const char *task,
                                    double seconds) {
    if (outcome == SURVIVED)
        return OPDOCK_OK;
    if (outcome == NOT_STARTED)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "opdock-probe did not start");
    if (outcome == TIMED_OUT)
        return FAIL(OPDOCK_ERROR_PLUGIN, "rule 2: probed, it hung for %g s while %s", seconds,
                    task);
    if (wait_status >= 0 && WIFSIGNALED(wait_status))
        return FAIL(OPDOCK_ERROR_PLUGIN, "rule 2: probed, it crashed (%s) while %s",
                    strsignal(WTERMSIG(wait_status)), task);
    if (wait_status >= 0)
        return FAIL(OPDOCK_ERROR_PLUGIN, "rule 2: probed, it exited with status %d while %s",
                    WEXITSTATUS(wait_status), task);
    return FAIL(OPDOCK_ERROR_PLUGIN, "rule 2: probed, it crashed or exited while %s", task);
}

/* Returns OPDOCK_ERROR_UNSUPPORTED if the program cannot be started. */
static opdock_status run_program(const char *const *arguments, const char *device, double seconds) {
    struct stat file;
    int ends[2];
    pid_t child = 0;
    if (file_check(arguments[0], &file) != OPDOCK_OK)
        return OPDOCK_ERROR_UNSUPPORTED;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(OPDOCK_ERROR_UNSUPPORTED, "pipe");
    const int error = spawn((char *const *)arguments, ends[1], &child);
    close(ends[1]);
    const enum outcome outcome = error ? NOT_STARTED : await(child, ends[0], seconds);
    close(ends[0]);
    if (error) {
        errno = error;
        return fail_errno(OPDOCK_ERROR_UNSUPPORTED, arguments[0]);
    }
    if (outcome == TIMED_OUT)
        kill(-child, SIGKILL);
    /* A child that is stuck in a driver may survive SIGKILL, and is then left behind. */
    for (int waited = 0; outcome == TIMED_OUT && waited < 1000 && !has_ended(child); waited++)
        poll(NULL, 0, 1);
    int wait_status = -1;
    while (waitpid(child, &wait_status, outcome == TIMED_OUT ? WNOHANG : 0) < 0 && errno == EINTR)
        continue;
    char task[128];
    snprintf(task, sizeof task, "%s%s", device ? "opening " : "loading", device ? device : "");
    return report_outcome(outcome, wait_status, task, seconds);
}

/* Tells the program which files the host has checked. */
struct stamps {
    char text[40];
};

static struct stamps stamps_of(const struct plugin *plugin) {
    struct stamps stamps;
    snprintf(stamps.text, sizeof stamps.text, "%" PRIx64 " %" PRIx64 " %d", plugin->stamp,
             plugin->library_stamp, plugin->pinned);
    return stamps;
}

opdock_status probe(struct registry *registry, const struct plugin *plugin,
                    const struct plugin *driver, const char *device, const char *model) {
    const struct config *config = registry->config;
    const bool shipped = plugin_is_shipped(registry, plugin);
    if (config->probe_seconds == 0 || (shipped && !config->probe_always))
        return OPDOCK_OK;
    const char *program = installed_path(registry->arena, "opdock-probe");
    if (!program)
        return OPDOCK_ERROR_MEMORY;
    const struct plugin *first = driver ? driver : plugin;
    const struct stamps stamps[] = {stamps_of(first), stamps_of(plugin)};
    const char *const facts[] = {device,      model,          stamps[0].text,
                                 first->path, stamps[1].text, plugin->path};
    const struct verdict_key key = verdict_key(program, facts, COUNT(facts), config->probe_seconds);
    opdock_status status = OPDOCK_OK;
    if (!config->probe_always && verdict_recall(key.text, &status))
        return status;
    const char *const arguments[] = {program,
                                     shipped ? "" : key.text,
                                     device ? device : "",
                                     stamps[0].text,
                                     first->path,
                                     first == plugin ? NULL : stamps[1].text,
                                     plugin->path,
                                     NULL};
    log_line(registry->log, LOG_INFO, "plugin %s: probing%s%s", plugin->name, device ? " on " : "",
             device ? device : "");
    status = run_program(arguments, device, config->probe_seconds);
    if (status == OPDOCK_ERROR_PLUGIN && !shipped)
        verdict_store_failure(key.text, opdock_last_error());
    if (status != OPDOCK_ERROR_UNSUPPORTED)
        return status;
    if (config->probe_always)
        return FAIL(OPDOCK_ERROR_PLUGIN, "cannot be probed: %s", opdock_last_error());
    log_line(registry->log, LOG_INFO, "plugin %s: not probed: %s", plugin->name,
             opdock_last_error());
    return OPDOCK_OK;
}
