/* Writes version 1 of the format. */
#include "npy.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { DATA_ALIGNMENT = 64, PREFIX_BYTES = NPY_MAGIC_BYTES + 4 };

static bool write_array(FILE *file, const void *arrays, size_t index) {
    const struct array *array = (const struct array *)arrays + index;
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
        fwrite(array->data, 1, array->bytes, file) == array->bytes;
    free(header);
    return written;
}

enum exit_status npy_write_all(const char *const *paths, const struct array *arrays, size_t count) {
    return files_write(paths, count, write_array, arrays);
}
