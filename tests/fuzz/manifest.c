#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct memory_file file;
    opdock_context *context = NULL;
    require(context_create(&context) == OPDOCK_OK &&
            plugin_add(&context->registry, file_of(&file, data, size)) == OPDOCK_OK);
    context->registry.plugins->library = TOY;
    context->registry.plugins->libraries.count = 0;
    put_to_use(context);
    opdock_close(context);
    return 0;
}
