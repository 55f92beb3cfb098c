/* The files that the command writes. Failures are printed, with the file's name. */
#ifndef OPDOCK_TOOLS_FILES_H
#define OPDOCK_TOOLS_FILES_H

#include "common/common.h"

/* What a path on the command line names. With neither `file` nor `descriptor`, it is a FIFO, a
 * device or another process's descriptor, and is opened when it is written. */
struct destination {
    const char *path;
    char *file;     /* a regular file, which need not exist: absolute, with links followed */
    char *folder;   /* of `file` */
    int descriptor; /* a copy of the one that it names, as /dev/stdout does; or -1 */
};

/* ---- destinations.c ---- */

/* Finds the destinations of -o and --svg, before anything else opens a descriptor. Fails if one
 * cannot be written, or two are one file. If standard output is among them, what the command prints
 * goes to standard error from here on. */
enum exit_status destinations_open(struct session *session);
void destinations_close(struct session *session);

/* ---- files.c ---- */

/* A file's bytes: one part, and then the other. */
struct contents {
    struct {
        const void *bytes;
        size_t length;
    } parts[2];
};

/* Writes up to OPDOCK_MAX_OUTPUTS destinations. No regular file changes until all can. */
enum exit_status files_write(const struct destination *destinations,
                             const struct contents *contents, size_t count);
enum exit_status file_write_text(const struct destination *destination, const char *text);

#endif
