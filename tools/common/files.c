/* Writes files so that a failure or a signal leaves every old one as it was.
 *
 * A regular file is written as a temporary one, which takes the old file's owner, group, mode and
 * extended attributes, and then its name. If a new file cannot replace the old one, for example
 * because of other hard links, the old one is overwritten after space has been reserved. */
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
struct pending_output {
    const struct destination *to;
    const struct contents *contents;
    int descriptor; /* of the temporary file, or of the old file if `in_place` */
    bool in_place;
    off_t old_size; /* the size to restore while space is reserved in the old file; else -1 */
    char *temporary;
    atomic_bool has_name; /* a file may exist at the path `temporary` */
};

/* ---- Signals. These are caught, since masking would send them to the plugins' threads. ---- */

static const int signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                              SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU};
enum { SIGNAL_COUNT = sizeof signals / sizeof *signals };

static struct sigaction previous[NSIG];
static struct pending_output outputs[OPDOCK_MAX_OUTPUTS];
static atomic_bool committing;
static atomic_int deferred;

/* Defers any signal while old files are changing, and the first signal if the command has its
 * own handler for it. Otherwise it removes the temporary files and dies of the signal. */
static void on_signal(int number) {
    const bool is_first = atomic_exchange(&deferred, number) == 0;
    if (committing || (is_first && previous[number].sa_handler != SIG_DFL))
        return;
    for (size_t i = 0; i < OPDOCK_MAX_OUTPUTS; i++)
        if (outputs[i].has_name)
            unlink(outputs[i].temporary);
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

/* The file has no name if the file system allows that, so even SIGKILL leaves nothing behind. */
static bool create_temporary(struct pending_output *output, mode_t mode) {
    const char *folder = output->to->folder;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    output->temporary = format_string("%s/.opdock-%x-%lx-%td", folder, (unsigned)getpid(),
                                      (unsigned long)now.tv_nsec, output - outputs);
    if (access("/proc/self/fd", X_OK) == 0)
        output->descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    output->has_name = output->descriptor < 0;
    if (output->has_name)
        output->descriptor = open(output->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    return output->descriptor >= 0;
}

static void close_output(struct pending_output *output) {
    if (output->descriptor >= 0)
        close(output->descriptor);
    if (output->descriptor >= 0 && output->has_name)
        unlink(output->temporary);
    output->descriptor = -1;
    output->has_name = false;
}

/* The old file's access list replaces the one that the new file inherits from its folder. */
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

static bool stage(struct pending_output *output) {
    const char *path = output->to->file;
    struct stat old;
    if (!path)
        return true;
    if (stat(path, &old) != 0)
        return create_temporary(output, DEFFILEMODE) &&
               write_all(output->descriptor, output->contents);
    if (old.st_nlink == 1 && !is_mount_point(path) && eaccess(output->to->folder, W_OK) == 0) {
        if (!create_temporary(output, S_IRUSR | S_IWUSR))
            return false;
        if (copy_attributes(path, &old, output->descriptor))
            return write_all(output->descriptor, output->contents);
        close_output(output);
    }
    output->in_place = true;
    output->descriptor = open(path, (eaccess(path, R_OK) == 0 ? O_RDWR : O_WRONLY) | O_CLOEXEC);
    return output->descriptor >= 0;
}

static bool write_stream(struct pending_output *output) {
    const struct destination *to = output->to;
    struct stat file;
    if (to->file)
        return true;
    if (to->descriptor >= 0)
        return write_all(to->descriptor, output->contents);
    const int append = stat(to->path, &file) == 0 && S_ISREG(file.st_mode) ? O_APPEND : 0;
    output->descriptor = open(to->path, O_WRONLY | O_NOCTTY | O_CLOEXEC | append);
    if (output->descriptor < 0 || !write_all(output->descriptor, output->contents))
        return false;
    close_output(output); /* a FIFO's reader may wait for its end before opening the next */
    return true;
}

/* This is the last step that can fail because the disk is full. */
static bool reserve_space(struct pending_output *output) {
    committing = true;
    if (output->in_place) {
        struct stat old;
        struct rlimit limit;
        if (fstat(output->descriptor, &old) != 0 || getrlimit(RLIMIT_FSIZE, &limit) != 0)
            return false;
        output->old_size = old.st_size;
        const off_t length = length_of(output->contents);
        errno = (rlim_t)length > limit.rlim_cur ? EFBIG
                                                : posix_fallocate(output->descriptor, 0, length);
        return errno == 0;
    }
    if (!output->to->file || output->has_name)
        return true;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", output->descriptor);
    output->has_name = linkat(AT_FDCWD, link, AT_FDCWD, output->temporary, AT_SYMLINK_FOLLOW) == 0;
    return output->has_name;
}

static bool commit(struct pending_output *output) {
    output->old_size = -1;
    if (output->in_place)
        return ftruncate(output->descriptor, length_of(output->contents)) == 0 &&
               write_all(output->descriptor, output->contents);
    if (!output->to->file)
        return true;
    if (rename(output->temporary, output->to->file) != 0)
        return false;
    output->has_name = false;
    return true;
}

enum exit_status files_write(const struct destination *destinations,
                             const struct contents *contents, size_t count) {
    static bool (*const steps[])(struct pending_output *) = {stage, write_stream, reserve_space,
                                                             commit};
    enum exit_status status = EXIT_DONE;
    for (size_t i = 0; i < count; i++)
        outputs[i] = (struct pending_output){
            .to = &destinations[i], .contents = &contents[i], .descriptor = -1, .old_size = -1};
    catch_signals();
    for (size_t step = 0; step < sizeof steps / sizeof *steps; step++)
        for (size_t i = 0; i < count && status == EXIT_DONE; i++)
            if (!steps[step](&outputs[i]))
                status = print_error(EXIT_FAILED, "%s: %s", destinations[i].path, strerror(errno));
    for (struct pending_output *output = outputs; output < outputs + count; output++) {
        if (output->old_size >= 0 && ftruncate(output->descriptor, output->old_size) != 0)
            print_error(status, "%s: %s", output->to->path, strerror(errno));
        close_output(output);
        free(output->temporary);
    }
    release_signals();
    return status;
}

enum exit_status file_write_text(const struct destination *destination, const char *text) {
    return files_write(destination, &(struct contents){{{text, strlen(text)}}}, 1);
}
