/* Checks that a file is safe to load, and notices when it has been replaced. */
#include "plugin/plugin.h"

opdock_status file_check_mode(const char *path, const struct stat *file) {
    if (!S_ISREG(file->st_mode))
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: not a regular file", path);
    if (file->st_mode & S_IWOTH)
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: refused, as it is world-writable; chmod o-w", path);
    return OPDOCK_OK;
}

opdock_status file_check(const char *path, struct stat *file) {
    return stat(path, file) == 0 ? file_check_mode(path, file)
                                 : fail_errno(OPDOCK_ERROR_PLUGIN, path);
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

bool file_has_changed(const char *path, uint64_t stamp) {
    struct stat file;
    return stat(path, &file) != 0 || file_stamp(&file) != stamp;
}
