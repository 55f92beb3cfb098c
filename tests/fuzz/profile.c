#include "fuzz.h"

/* JSON is YAML, so what opdock_profile_read gives must read as the same profile. */
static void read_twice(const char *path) {
    static struct memory_file file;
    char *first = NULL;
    char *second = NULL;
    require(opdock_profile_read(path, &first) == OPDOCK_OK);
    if (opdock_profile_read(file_of(&file, first, strlen(first)), &second) == OPDOCK_OK)
        require(strcmp(first, second) == 0);
    opdock_text_free(first);
    opdock_text_free(second);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct memory_file file;
    opdock_context *context = context_with_toy();
    const char *path = file_of(&file, data, size);
    if (profiles_read(&context->arena, path, &context->config.profiles) == OPDOCK_OK) {
        put_to_use(context);
        read_twice(path);
    }
    opdock_close(context);
    return 0;
}
