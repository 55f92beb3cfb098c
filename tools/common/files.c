/* Writes files so that a failure or a signal leaves every old one as it was.
 *
 * A regular file is written as a temporary one, which takes the old file's owner, group, mode and
 * extended attributes, and then its name. Where a new file could not stand for the old, as when
 * that has other hard links, the old one is overwritten once room for the bytes is reserved. */
#include "common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

/* A destination that is being written. */
struct pending {
    const struct destination *to;
    const struct contents *contents;
    int descriptor; /* of the temporary file, or if `in_place` of the old one */
    bool in_place;
    off_t old_size; /* while room is reserved in the old file; else -1 */
    char *temporary;
    atomic_bool named; /* `temporary` may exist */
};

/* ---- Signals. Handlers, since a mask would leave them to the plugins' threads. ---- */

static const int signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                              SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU};
enum { SIGNAL_COUNT = sizeof signals / sizeof *signals };

static struct sigaction previous[NSIG];
static struct pending pendings[OPDOCK_MAX_OUTPUTS];
static atomic_bool committing;
static atomic_int deferred;

/* A signal waits while old files change. So does the first of those that the command handles. */
static void on_signal(int number) {
    const bool is_first = atomic_exchange(&deferred, number) == 0;
    if (committing || (is_first && previous[number].sa_handler != SIG_DFL))
        return;
    for (size_t i = 0; i < OPDOCK_MAX_OUTPUTS; i++)
        if (pendings[i].named)
            unlink(pendings[i].temporary);
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_signals(void) {
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    for (const int *number = signals; number < signals + SIGNAL_COUNT; number++)
        if (sigaction(*number, NULL, &previous[*number]) == 0 &&
            previous[*number].sa_handler != SIG_IGN)
            sigaction(*number, &action, NULL);
}

static void release_signals(void) {
    for (const int *number = signals; number < signals + SIGNAL_COUNT; number++)
        sigaction(*number, &previous[*number], NULL);
    committing = false;
    const int number = atomic_exchange(&deferred, 0);
    if (number)
        raise(number);
}

/* ---- Steps. Each returns false, with errno set, if it failed. ---- */

static off_t length_of(const struct contents *contents) {
    return (off_t)(contents->parts[0].length + contents->parts[1].length);
}

/* An inherited descriptor may be non-blocking, and a pipe or terminal has nothing to sync. */
static bool write_all(int descriptor, const struct contents *contents) {
    for (size_t i = 0; i < 2; i++) {
        const char *bytes = contents->parts[i].bytes;
        for (size_t done = 0; done < contents->parts[i].length;) {
            const ssize_t written =
                write(descriptor, bytes + done, contents->parts[i].length - done);
            if (written >= 0)
                done += (size_t)written;
            else if (errno == EAGAIN)
                poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1, -1);
            else if (errno != EINTR)
                return false;
        }
    }
    return fsync(descriptor) == 0 || errno == EINVAL || errno == EROFS;
}

/* With no name where the file system allows it, so that not even SIGKILL leaves it behind. */
static bool create_temporary(struct pending *pending, mode_t mode) {
    const char *folder = pending->to->folder;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    pending->temporary = formatted("%s/.opdock-%x-%lx-%td", folder, (unsigned)getpid(),
                                   (unsigned long)now.tv_nsec, pending - pendings);
    if (access("/proc/self/fd", X_OK) == 0)
        pending->descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    pending->named = pending->descriptor < 0;
    if (pending->named)
        pending->descriptor =
            open(pending->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    return pending->descriptor >= 0;
}

static void discard(struct pending *pending) {
    if (pending->descriptor >= 0)
        close(pending->descriptor);
    if (pending->descriptor >= 0 && pending->named)
        unlink(pending->temporary);
    pending->descriptor = -1;
    pending->named = false;
}

/* The access list that the new file inherits from its folder gives way to the old file's. */
static bool copy_attributes(const char *path, const struct stat *old, int descriptor) {
    static char names[XATTR_LIST_MAX];
    static char value[XATTR_SIZE_MAX];
    const ssize_t length = listxattr(path, names, sizeof names);
    if ((length < 0 && errno != ENOTSUP) || fchown(descriptor, old->st_uid, old->st_gid) != 0)
        return false;
    fremovexattr(descriptor, "system.posix_acl_access");
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        const ssize_t size = getxattr(path, names + at, value, sizeof value);
        if (size < 0 || fsetxattr(descriptor, names + at, value, (size_t)size, 0) != 0)
            return false;
    }
    return fchmod(descriptor, old->st_mode & ALLPERMS) == 0;
}

/* A file that is mounted on its own, as into a container, cannot be renamed over. */
static bool is_mount_point(const char *path) {
    struct statx file;
    return statx(AT_FDCWD, path, 0, 0, &file) == 0 && (file.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static bool stage(struct pending *pending) {
    const char *path = pending->to->file;
    struct stat old;
    if (!path)
        return true;
    if (stat(path, &old) != 0)
        return create_temporary(pending, DEFFILEMODE) &&
               write_all(pending->descriptor, pending->contents);
    if (old.st_nlink == 1 && !is_mount_point(path) && eaccess(pending->to->folder, W_OK) == 0) {
        if (!create_temporary(pending, S_IRUSR | S_IWUSR))
            return false;
        if (copy_attributes(path, &old, pending->descriptor))
            return write_all(pending->descriptor, pending->contents);
        discard(pending);
    }
    pending->in_place = true;
    pending->descriptor = open(path, (eaccess(path, R_OK) == 0 ? O_RDWR : O_WRONLY) | O_CLOEXEC);
    return pending->descriptor >= 0;
}

static bool write_stream(struct pending *pending) {
    const struct destination *to = pending->to;
    struct stat file;
    if (to->file)
        return true;
    if (to->descriptor >= 0)
        return write_all(to->descriptor, pending->contents);
    const int append = stat(to->path, &file) == 0 && S_ISREG(file.st_mode) ? O_APPEND : 0;
    pending->descriptor = open(to->path, O_WRONLY | O_NOCTTY | O_CLOEXEC | append);
    if (pending->descriptor < 0 || !write_all(pending->descriptor, pending->contents))
        return false;
    discard(pending); /* a FIFO's reader may wait for its end before it opens the next */
    return true;
}

/* The last step that a full disk can fail. */
static bool reserve(struct pending *pending) {
    committing = true;
    if (pending->in_place) {
        struct stat old;
        struct rlimit limit;
        if (fstat(pending->descriptor, &old) != 0 || getrlimit(RLIMIT_FSIZE, &limit) != 0)
            return false;
        pending->old_size = old.st_size;
        const off_t length = length_of(pending->contents);
        errno = (rlim_t)length > limit.rlim_cur ? EFBIG
                                                : posix_fallocate(pending->descriptor, 0, length);
        return errno == 0;
    }
    if (!pending->to->file || pending->named)
        return true;
    char own[32];
    snprintf(own, sizeof own, "/proc/self/fd/%d", pending->descriptor);
    pending->named = linkat(AT_FDCWD, own, AT_FDCWD, pending->temporary, AT_SYMLINK_FOLLOW) == 0;
    return pending->named;
}

static bool commit(struct pending *pending) {
    pending->old_size = -1;
    if (pending->in_place)
        return ftruncate(pending->descriptor, length_of(pending->contents)) == 0 &&
               write_all(pending->descriptor, pending->contents);
    if (!pending->to->file)
        return true;
    if (rename(pending->temporary, pending->to->file) != 0)
        return false;
    pending->named = false;
    return true;
}

enum exit_status files_write(const struct destination *destinations,
                             const struct contents *contents, size_t count) {
    static bool (*const steps[])(struct pending *) = {stage, write_stream, reserve, commit};
    enum exit_status status = EXIT_DONE;
    for (size_t i = 0; i < count; i++)
        pendings[i] = (struct pending){
            .to = &destinations[i], .contents = &contents[i], .descriptor = -1, .old_size = -1};
    catch_signals();
    for (size_t step = 0; step < sizeof steps / sizeof *steps; step++)
        for (size_t i = 0; i < count && status == EXIT_DONE; i++)
            if (!steps[step](&pendings[i]))
                status = complain(EXIT_FAILED, "%s: %s", destinations[i].path, strerror(errno));
    for (struct pending *pending = pendings; pending < pendings + count; pending++) {
        if (pending->old_size >= 0 && ftruncate(pending->descriptor, pending->old_size) != 0)
            complain(status, "%s: %s", pending->to->path, strerror(errno));
        discard(pending);
        free(pending->temporary);
    }
    release_signals();
    return status;
}

enum exit_status file_write_text(const struct destination *destination, const char *text) {
    return files_write(destination, &(struct contents){{{text, strlen(text)}}}, 1);
}
