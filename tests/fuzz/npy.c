#include "run/npy.h"
#include "fuzz.h"

enum exit_status print_error(enum exit_status status, const char *format, ...) {
    (void)format;
    return status;
}

void *must(void *memory) {
    require(memory);
    return memory;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct memory_file file;
    struct array array = {0};
    if (npy_read(file_of(&file, data, size), &array) == EXIT_DONE) {
        uint64_t bytes = (uint64_t)opdock_type_size(array.shape.type);
        for (int32_t axis = 0; axis < array.shape.ndim; axis++)
            bytes *= (uint64_t)array.shape.shape[axis];
        require(bytes == array.bytes && bytes < size);
    }
    free(array.data);
    return 0;
}
