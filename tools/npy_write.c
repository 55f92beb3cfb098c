/* Writes version 1 of the format, so that a failure leaves every old file as it was. */
#include "npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DATA_ALIGNMENT = 64, PREFIX_BYTES = NPY_MAGIC_BYTES + 4 };

struct pending {
    char *target; /* with links followed, so that a link stays one */
    char *temporary;
};

static bool write_array(FILE *file, const struct array *array) {
    const opdock_shape *shape = &array->shape;
    int size = opdock_type_size(shape->type);
    opdock_text text = {0};
    opdock_text_add(&text, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                    size == 1 ? '|' : '<', npy_letter(shape->type), size);
    for (int32_t axis = 0; axis < shape->ndim; axis++)
        opdock_text_add(&text, "%s%" PRId64, axis ? ", " : "", shape->shape[axis]);
    opdock_text_add(&text, "%s), }", shape->ndim == 1 ? "," : "");
    opdock_text_add(&text, "%*s\n",
                    (int)(DATA_ALIGNMENT - 1 - (PREFIX_BYTES + text.length) % DATA_ALIGNMENT), "");
    int length = (int)text.length;
    char *header = must(opdock_text_take(&text));
    bool written =
        fprintf(file, NPY_MAGIC "%c%c%c%c%s", 1, 0, length % 256, length / 256, header) > 0 &&
        fwrite(array->data, 1, array->bytes, file) == array->bytes && fflush(file) == 0;
    free(header);
    return written;
}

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

static enum exit_status write_pending(const char *path, const struct array *array,
                                      struct pending *pending) {
    FILE *file = open_pending(path, pending);
    bool written =
        file && write_array(file, array) && (!pending->temporary || fsync(fileno(file)) == 0);
    int cause = errno;
    if (file && fclose(file) != 0 && written) {
        written = false;
        cause = errno;
    }
    return written ? EXIT_DONE : complain(EXIT_FAILED, "%s: %s", path, strerror(cause));
}

enum exit_status npy_write_all(char *const *paths, const struct array *arrays, size_t count) {
    struct pending pending[OPDOCK_MAX_OUTPUTS] = {0};
    enum exit_status status = EXIT_DONE;
    for (size_t i = 0; i < count && status == EXIT_DONE; i++)
        status = write_pending(paths[i], &arrays[i], &pending[i]);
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
