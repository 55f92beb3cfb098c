/* Preloaded into the command, for what a test cannot time or mount. It reads the environment:
 *
 *   DISK_NAMES_ALL    the file system has no O_TMPFILE, as NFS has none
 *   DISK_FULL_AT=N    the Nth call of fsync or posix_fallocate finds no room
 *   DISK_SIGNAL=N     the first of those calls raises signal N */
#undef _FORTIFY_SOURCE /* its inline `open` would clash with this one */
#include <opdock/types.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int setting(const char *name) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static bool is_full(void) {
    static int calls;
    if (++calls == 1 && setting("DISK_SIGNAL"))
        kill(getpid(), setting("DISK_SIGNAL"));
    return calls == setting("DISK_FULL_AT");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */
OPDOCK_EXPORT int open(const char *path, int flags, ...) {
    const bool nameless = (flags & O_TMPFILE) == O_TMPFILE;
    va_list args;
    va_start(args, flags);
    const mode_t mode = nameless || (flags & O_CREAT) ? va_arg(args, mode_t) : 0;
    va_end(args);
    if (!nameless || !setting("DISK_NAMES_ALL"))
        return openat(AT_FDCWD, path, flags, mode);
    errno = EOPNOTSUPP;
    return -1;
}

OPDOCK_EXPORT int fsync(int descriptor) {
    if (!is_full())
        return (int)syscall(SYS_fsync, descriptor);
    errno = ENOSPC;
    return -1;
}

/* As on a real disk, the file grows before the room runs out. */
OPDOCK_EXPORT int posix_fallocate(int descriptor, off_t offset, off_t length) {
    const int error = posix_fallocate64(descriptor, offset, length);
    return is_full() ? ENOSPC : error;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
