#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct memory_file file;
    opdock_context *context = NULL;
    require(context_create(&context) == OPDOCK_OK &&
            plugin_add(context, file_of(&file, data, size)) == OPDOCK_OK);
    context->plugins->library = TOY;
    context->plugins->libraries.count = 0;
    put_to_use(context);
    opdock_close(context);
    return 0;
}
