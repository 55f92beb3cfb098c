/* Writes files so that a failure leaves every old one as it was. */
#include "command.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct pending {
    char *target; /* with links followed, so that a link stays one */
    char *temporary;
};

/* What is no regular file, such as a pipe, is written directly. */
static FILE *open_pending(const char *path, struct pending *pending) {
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return fopen(path, "wb");
    pending->target = exists ? realpath(path, NULL) : strdup(path);
    if (!pending->target)
        return NULL;
    const char *slash = strrchr(pending->target, '/');
    opdock_text text = {0};
    opdock_text_add(&text, "%.*s.opdock-XXXXXX", slash ? (int)(slash - pending->target) + 1 : 0,
                    pending->target);
    char *name = must(opdock_text_take(&text));
    int descriptor = mkstemp(name);
    if (descriptor < 0) {
        free(name);
        return NULL;
    }
    pending->temporary = name;
    mode_t mask = umask(0);
    umask(mask);
    fchmod(descriptor, exists ? old.st_mode & 0777 : 0666 & ~mask);
    return must(fdopen(descriptor, "wb"));
}

static enum exit_status write_pending(const char *path, file_writer *writer, const void *contents,
                                      size_t index, struct pending *pending) {
    FILE *file = open_pending(path, pending);
    bool written = file && writer(file, contents, index) && fflush(file) == 0 &&
                   (!pending->temporary || fsync(fileno(file)) == 0);
    int cause = errno;
    if (file && fclose(file) != 0 && written) {
        written = false;
        cause = errno;
    }
    return written ? EXIT_DONE : complain(EXIT_FAILED, "%s: %s", path, strerror(cause));
}

enum exit_status files_write(const char *const *paths, size_t count, file_writer *writer,
                             const void *contents) {
    struct pending pending[OPDOCK_MAX_OUTPUTS] = {0};
    enum exit_status status = EXIT_DONE;
    for (size_t i = 0; i < count && status == EXIT_DONE; i++)
        status = write_pending(paths[i], writer, contents, i, &pending[i]);
    for (size_t i = 0; i < count; i++) {
        const char *temporary = pending[i].temporary;
        if (temporary && status == EXIT_DONE && rename(temporary, pending[i].target) != 0)
            status = complain(EXIT_FAILED, "%s: %s", paths[i], strerror(errno));
        if (temporary && status != EXIT_DONE)
            unlink(temporary);
        free(pending[i].temporary);
        free(pending[i].target);
    }
    return status;
}

static bool write_text(FILE *file, const void *text, size_t index) {
    (void)index;
    return fputs(text, file) >= 0;
}

enum exit_status file_write_text(const char *path, const char *text) {
    return files_write(&path, 1, write_text, text);
}
