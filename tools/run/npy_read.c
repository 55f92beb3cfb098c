/* Reads versions 1 to 3 of the .npy format: a magic string, a Python dict, then the elements. */
#include "run/npy.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_HEADER_BYTES = 1 << 20 };

struct header {
    const char *at;
    char descr[32];
    bool has_order, has_shape;
};

static bool skip_token(struct header *header, const char *token) {
    header->at += strspn(header->at, " \t\r\n");
    bool found = strncmp(header->at, token, strlen(token)) == 0;
    header->at += found ? strlen(token) : 0;
    return found;
}

static bool read_string(struct header *header, char *text, size_t capacity) {
    if (!skip_token(header, "'") && !skip_token(header, "\""))
        return false;
    const char *end = strchr(header->at, header->at[-1]);
    if (!end)
        return false;
    snprintf(text, capacity, "%.*s", (int)(end - header->at), header->at);
    header->at = end + 1;
    return true;
}

static bool read_shape(struct header *header, opdock_shape *shape) {
    if (!skip_token(header, "("))
        return false;
    for (shape->ndim = 0; !skip_token(header, ")");) {
        char *end = NULL;
        errno = 0;
        if (shape->ndim == OPDOCK_MAX_RANK || !isdigit((unsigned char)*header->at))
            return false;
        shape->shape[shape->ndim++] = strtoll(header->at, &end, 10);
        header->at = end + (*end == 'L'); /* Python 2 wrote lengths such as 8L */
        if (errno || !skip_token(header, ","))
            return !errno && skip_token(header, ")");
    }
    return true;
}

/* Returns NULL, or a description of what is wrong. */
static const char *read_dict(struct header *header, struct array *array) {
    if (!skip_token(header, "{"))
        return "its header is no dict";
    while (!skip_token(header, "}")) {
        char key[16];
        if (!read_string(header, key, sizeof key) || !skip_token(header, ":"))
            return "its header is malformed";
        if (strcmp(key, "descr") == 0) {
            if (!read_string(header, header->descr, sizeof header->descr))
                return "it holds records, and opdock reads arrays of numbers";
        } else if (strcmp(key, "fortran_order") == 0) {
            array->column_major = skip_token(header, "True");
            header->has_order = array->column_major || skip_token(header, "False");
        } else if (strcmp(key, "shape") == 0) {
            header->has_shape = read_shape(header, &array->shape);
            if (!header->has_shape)
                return "its shape is not up to 64 lengths";
        } else {
            return "its header has an unknown key";
        }
        skip_token(header, ",");
    }
    bool complete = header->descr[0] && header->has_order && header->has_shape;
    return complete ? NULL : "its header lacks descr, fortran_order or shape";
}

static opdock_type type_of(const char *descr) {
    descr += strchr("<>|=", *descr) != NULL;
    for (opdock_type type = OPDOCK_BOOL; type < OPDOCK_TYPE_END; type++)
        if (descr[0] == npy_letter(type) && descr[1] == '0' + opdock_type_size(type) && !descr[2])
            return type;
    return OPDOCK_TYPE_COUNT;
}

static const char *read_header(FILE *file, struct header *header, struct array *array) {
    unsigned char start[NPY_MAGIC_BYTES + 2] = {0};
    unsigned char digits[4] = {0};
    if (fread(start, 1, sizeof start, file) != sizeof start ||
        memcmp(start, NPY_MAGIC, NPY_MAGIC_BYTES) != 0)
        return ferror(file)                  ? strerror(errno)
               : memcmp(start, "PK", 2) == 0 ? "it is an .npz archive; save one array with np.save"
                                             : "it is not a .npy file";
    int version = start[NPY_MAGIC_BYTES];
    if (version < 1 || version > 3)
        return "its .npy version is not 1, 2 or 3";
    bool complete = fread(digits, version == 1 ? 2 : 4, 1, file) == 1;
    size_t length = 0;
    for (int i = 3; i >= 0; i--)
        length = length << 8 | digits[i];
    if (length > MAX_HEADER_BYTES)
        return "its header is longer than 1 MiB";
    char *text = must(calloc(length + 1, 1));
    header->at = text;
    complete = complete && fread(text, 1, length, file) == length;
    const char *problem = complete ? read_dict(header, array) : "it ends within its header";
    free(text);
    header->at = NULL;
    return problem;
}

static void swap_bytes(unsigned char *data, size_t bytes, size_t size) {
    for (unsigned char *element = data; element < data + bytes; element += size) {
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            unsigned char byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}

static enum exit_status read_array(FILE *file, const char *path, struct array *array) {
    struct header header = {0};
    const char *problem = read_header(file, &header, array);
    if (problem)
        return print_error(EXIT_FAILED, "%s: %s", path, problem);
    opdock_shape *shape = &array->shape;
    shape->type = type_of(header.descr);
    if (shape->type == OPDOCK_TYPE_COUNT)
        return print_error(EXIT_FAILED, "%s: opdock has no dtype \"%s\"", path, header.descr);

    size_t size = (size_t)opdock_type_size(shape->type);
    bool overflow = false;
    array->bytes = size;
    for (int32_t axis = 0; axis < shape->ndim; axis++)
        overflow |= __builtin_mul_overflow(array->bytes, shape->shape[axis], &array->bytes);
    struct stat file_status;
    bool too_short = fstat(fileno(file), &file_status) == 0 && S_ISREG(file_status.st_mode) &&
                     (size_t)file_status.st_size < array->bytes;
    if (!overflow && !too_short) {
        array->data = malloc(array->bytes ? array->bytes : 1);
        if (!array->data)
            return print_error(EXIT_FAILED, "%s: no memory for %zu bytes", path, array->bytes);
    }
    if (!array->data || fread(array->data, 1, array->bytes, file) != array->bytes)
        return print_error(EXIT_FAILED, "%s: truncated: it holds less than its header's %s", path,
                           opdock_spell(shape->type, shape->ndim, shape->shape).text);
    if (header.descr[0] == '>')
        swap_bytes(array->data, array->bytes, size);
    return EXIT_DONE;
}

enum exit_status npy_read(const char *path, struct array *array) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return print_error(EXIT_FAILED, "%s: %s", path, strerror(errno));
    *array = (struct array){0};
    enum exit_status status = read_array(file, path, array);
    fclose(file);
    return status;
}
