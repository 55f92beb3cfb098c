/* Reads and writes NumPy's .npy files. Failures are printed with the file's name. */
#ifndef OPDOCK_TOOLS_NPY_H
#define OPDOCK_TOOLS_NPY_H

#include "common/files.h"

#define NPY_MAGIC "\x93NUMPY"
enum { NPY_MAGIC_BYTES = 6 };

struct array {
    opdock_shape shape;
    bool column_major;
    size_t bytes;
    void *data; /* in this machine's byte order; the caller frees it */
};

/* Returns the letter that precedes the size in a dtype such as "f4". These are as ml_dtypes saves
 * bf16 and fp8. */
static inline char npy_letter(opdock_type type) {
    return "biiiiuuuufVff?Vf"[type];
}

enum exit_status npy_read(const char *path, struct array *array);
enum exit_status npy_write_all(const struct destination *destinations, const struct array *arrays,
                               size_t count);

#endif
