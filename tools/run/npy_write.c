/* Writes version 1 of the .npy format. */
#include "run/npy.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { DATA_ALIGNMENT = 64, PREFIX_BYTES = NPY_MAGIC_BYTES + 4 };

/* Returns the bytes that precede the elements, which include NULs. The caller frees them. */
static char *header_of(const struct array *array, size_t *bytes) {
    const opdock_shape *shape = &array->shape;
    int size = opdock_type_size(shape->type);
    opdock_text text = {0};
    opdock_text_add(&text, "{'descr': '%c%c%d', 'fortran_order': %s, 'shape': (",
                    size == 1 ? '|' : '<', npy_letter(shape->type), size,
                    array->column_major ? "True" : "False");
    for (int32_t axis = 0; axis < shape->ndim; axis++)
        opdock_text_add(&text, "%s%" PRId64, axis ? ", " : "", shape->shape[axis]);
    opdock_text_add(&text, "%s), }", shape->ndim == 1 ? "," : "");
    opdock_text_add(&text, "%*s\n",
                    (int)(DATA_ALIGNMENT - 1 - (PREFIX_BYTES + text.length) % DATA_ALIGNMENT), "");
    int length = (int)text.length;
    char *dict = must(opdock_text_take(&text));
    char *header = format_string(NPY_MAGIC "%c%c%c%c%s", 1, 0, length % 256, length / 256, dict);
    *bytes = (size_t)length + PREFIX_BYTES;
    free(dict);
    return header;
}

enum exit_status npy_write_all(const struct destination *destinations, const struct array *arrays,
                               size_t count) {
    struct contents contents[OPDOCK_MAX_OUTPUTS] = {0};
    char *headers[OPDOCK_MAX_OUTPUTS];
    for (size_t i = 0; i < count; i++) {
        size_t bytes = 0;
        headers[i] = header_of(&arrays[i], &bytes);
        contents[i] = (struct contents){{{headers[i], bytes}, {arrays[i].data, arrays[i].bytes}}};
    }
    const enum exit_status status = files_write(destinations, contents, count);
    for (size_t i = 0; i < count; i++)
        free(headers[i]);
    return status;
}
