/* Checks that no stranger can write or replace a file, and notices when it has been replaced. */
#include "base/base.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Containers often get their files on a read-only mount whose modes allow everything. */
static bool anyone_can_write(const char *path, const struct stat *file) {
    struct statvfs mount;
    return (file->st_mode & S_IWOTH) && (statvfs(path, &mount) != 0 || !(mount.f_flag & ST_RDONLY));
}

/* In a sticky folder, such as /tmp, others cannot replace a file, but they can add their own. */
static opdock_status check_folder(opdock_status refusal, const char *path,
                                  const struct stat *file) {
    char copy[PATH_MAX];
    struct stat about;
    snprintf(copy, sizeof copy, "%s", path);
    const char *folder = dirname(copy);
    if (stat(folder, &about) != 0)
        return fail_errno(refusal, folder);
    if (!anyone_can_write(folder, &about))
        return OPDOCK_OK;
    if (!(about.st_mode & S_ISVTX))
        return FAIL(refusal, "%s: refused, as its folder is world-writable; chmod o-w %s", path,
                    folder);
    if (file->st_uid != geteuid())
        return FAIL(refusal, "%s: refused, as it is another user's, in a world-writable folder",
                    path);
    return OPDOCK_OK;
}

/* A device such as /dev/null holds nothing, and a pipe or a memory file has no name to reach it
 * by, so their modes do not count. */
opdock_status file_check_writers(opdock_status refusal, const char *path, struct stat *file) {
    if (lstat(path, file) != 0)
        return fail_errno(refusal, path);
    TRY(check_folder(refusal, path, file));
    if (S_ISLNK(file->st_mode)) {
        char target[PATH_MAX];
        if (stat(path, file) != 0)
            return fail_errno(refusal, path);
        if (realpath(path, target))
            TRY(check_folder(refusal, target, file));
    }
    if ((S_ISREG(file->st_mode) || S_ISFIFO(file->st_mode)) && file->st_nlink &&
        anyone_can_write(path, file))
        return FAIL(refusal, "%s: refused, as it is world-writable; chmod o-w", path);
    return OPDOCK_OK;
}

opdock_status file_check(const char *path, struct stat *file) {
    TRY(file_check_writers(OPDOCK_ERROR_PLUGIN, path, file));
    return S_ISREG(file->st_mode) ? OPDOCK_OK
                                  : FAIL(OPDOCK_ERROR_PLUGIN, "%s: not a regular file", path);
}

/* A rename changes a file's ctime, so the stamp also detects a file that was moved away and
 * back. */
uint64_t file_stamp(const struct stat *file) {
    const uint64_t facts[] = {file->st_dev, file->st_ino, (uint64_t)file->st_size,
                              (uint64_t)file->st_ctim.tv_sec, (uint64_t)file->st_ctim.tv_nsec};
    uint64_t stamp = 0;
    for (size_t i = 0; i < COUNT(facts); i++) {
        stamp = (stamp ^ facts[i]) * 0x9e3779b97f4a7c15U;
        stamp ^= stamp >> 32;
    }
    return stamp;
}

uint64_t file_stamp_at(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 ? file_stamp(&file) : 0;
}
