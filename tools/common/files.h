/* Writes the command's output files. Failures are printed with the file's name. */
#ifndef OPDOCK_TOOLS_FILES_H
#define OPDOCK_TOOLS_FILES_H

#include "common/common.h"

/* What an output path names. If it has neither `file` nor `descriptor`, it is a FIFO, a device
 * or another process's descriptor, and is opened only when it is written. */
struct destination {
    const char *path;
    char *file;     /* a regular file's absolute path, links resolved; it need not exist */
    char *folder;   /* the folder that holds `file` */
    int descriptor; /* a duplicate of the descriptor that it names (/dev/stdout), or -1 */
};

/* ---- destinations.c ---- */

/* Resolves the paths of -o and --svg. Call it before anything else opens a descriptor. It fails
 * if a path cannot be written or two are the same file. If standard output is a destination, the
 * command prints to standard error from then on. */
enum exit_status destinations_open(struct session *session);
void destinations_close(struct session *session);

/* ---- files.c ---- */

/* A file's bytes, in two parts such as a header and the data. */
struct contents {
    struct {
        const void *bytes;
        size_t length;
    } parts[2];
};

/* Writes up to OPDOCK_MAX_OUTPUTS destinations. No regular file changes until all are ready. */
enum exit_status files_write(const struct destination *destinations,
                             const struct contents *contents, size_t count);
enum exit_status file_write_text(const struct destination *destination, const char *text);

#endif
