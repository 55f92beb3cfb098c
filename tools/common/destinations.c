/* Works out what the paths of -o and --svg name, and refuses those where data would be lost. */
#include "common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { MAX_LINKS = 40 }; /* Linux has the same limit */

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_open_as(const struct stat *file, int descriptor) {
    struct stat opened;
    return fstat(descriptor, &opened) == 0 && is_same_file(file, &opened);
}

/* The links in /proc lead to open files, and their text need not be a path. */
static bool is_in_proc(const char *folder) {
    struct statfs system;
    return statfs(folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/* Sets `file` and `folder`. Unlike realpath, it follows a link whose target does not exist yet. */
static bool follow_links(struct destination *to) {
    to->file = must(strdup(to->path));
    for (int links = 0; links <= MAX_LINKS; links++) {
        const char *slash = strrchr(to->file, '/');
        const char *name = slash ? slash + 1 : to->file;
        char target[PATH_MAX];
        char *parent = format_string("%.*s.", (int)(name - to->file), to->file);
        free(to->folder);
        to->folder = realpath(parent, NULL);
        free(parent);
        if (!to->folder)
            return false;
        const int length =
            is_in_proc(to->folder) ? -1 : (int)readlink(to->file, target, sizeof target);
        char *next = length < 0       ? format_string("%s/%s", to->folder, name)
                     : *target == '/' ? format_string("%.*s", length, target)
                                      : format_string("%s/%.*s", to->folder, length, target);
        free(to->file);
        to->file = next;
        if (length < 0)
            return true;
    }
    errno = ELOOP;
    return false;
}

/* Returns the descriptor through which to write an existing file, or -1. If the file is this
 * process's standard output or error under any name, the data is appended there. */
static int descriptor_of(const struct destination *to, const struct stat *file) {
    const int named = (int)strtol(strrchr(to->file, '/') + 1, NULL, 10);
    if (is_in_proc(to->folder) && is_open_as(file, named))
        return named;
    for (int standard = STDOUT_FILENO; standard <= STDERR_FILENO; standard++)
        if (!S_ISCHR(file->st_mode) && is_open_as(file, standard))
            return standard;
    return -1;
}

/* Root may write any file, so a read-only file is recognized by its mode. */
static enum exit_status destination_open(struct destination *to) {
    struct stat file;
    const bool exists = stat(to->path, &file) == 0;
    if ((!exists && errno != ENOENT) || !follow_links(to))
        return print_error(EXIT_FAILED, "%s: %s", to->path, strerror(errno));
    if (!exists && is_in_proc(to->folder))
        return print_error(EXIT_FAILED, "%s: %s", to->path, strerror(ENOENT));
    if (exists && S_ISDIR(file.st_mode))
        return print_error(EXIT_USAGE, "%s: %s", to->path, strerror(EISDIR));
    const int descriptor = exists ? descriptor_of(to, &file) : -1;
    if (descriptor >= 0 || (exists && !S_ISREG(file.st_mode)) || is_in_proc(to->folder)) {
        free(to->file);
        to->file = NULL;
    }
    if (descriptor >= 0 && (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return print_error(EXIT_FAILED, "%s: it is not open for writing", to->path);
    if (exists && to->file && !(file.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)))
        return print_error(EXIT_FAILED, "%s: the file is read-only", to->path);
    const bool writable = descriptor >= 0
                              ? (to->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 3)) >= 0
                          : exists ? eaccess(to->path, W_OK) == 0
                                   : eaccess(to->folder, W_OK | X_OK) == 0;
    return writable ? EXIT_DONE : print_error(EXIT_FAILED, "%s: %s", to->path, strerror(errno));
}

/* A terminal or /dev/null may take any number of outputs. */
static bool are_same_destination(const struct destination *a, const struct destination *b) {
    struct stat first;
    struct stat second;
    if (stat(a->path, &first) == 0)
        return !S_ISCHR(first.st_mode) && stat(b->path, &second) == 0 &&
               is_same_file(&first, &second);
    return a->file && b->file && strcmp(strrchr(a->file, '/'), strrchr(b->file, '/')) == 0 &&
           stat(a->folder, &first) == 0 && stat(b->folder, &second) == 0 &&
           is_same_file(&first, &second);
}

static bool is_destination(const struct session *session, int descriptor) {
    struct stat file;
    for (size_t i = 0; i < session->outputs.count; i++)
        if (fstat(session->destinations[i].descriptor, &file) == 0 && !S_ISCHR(file.st_mode) &&
            is_open_as(&file, descriptor))
            return true;
    return false;
}

enum exit_status destinations_open(struct session *session) {
    const size_t count = session->outputs.count;
    struct destination *all = session->destinations = must(calloc(count + 1, sizeof *all));
    enum exit_status status = EXIT_DONE;
    for (size_t i = 0; i < count; i++) {
        all[i] = (struct destination){.path = session->outputs.items[i], .descriptor = -1};
        if (status == EXIT_DONE)
            status = destination_open(&all[i]);
        for (size_t j = 0; j < i && status == EXIT_DONE; j++)
            if (are_same_destination(&all[j], &all[i]))
                status = print_error(EXIT_USAGE, "two outputs go to one file: %s and %s",
                                     all[j].path, all[i].path);
    }
    if (status != EXIT_DONE || !is_destination(session, STDOUT_FILENO))
        return status;
    const bool diverted = is_destination(session, STDERR_FILENO)
                              ? freopen("/dev/null", "w", stdout) != NULL
                              : dup2(STDERR_FILENO, STDOUT_FILENO) >= 0;
    return diverted ? EXIT_DONE : print_error(EXIT_FAILED, "standard output: %s", strerror(errno));
}

void destinations_close(struct session *session) {
    for (size_t i = 0; session->destinations && i < session->outputs.count; i++) {
        struct destination *to = &session->destinations[i];
        if (to->descriptor >= 0)
            close(to->descriptor);
        free(to->file);
        free(to->folder);
    }
    free(session->destinations);
}
