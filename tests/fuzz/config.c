#include "fuzz.h"

__typeof__(recorder_open) __wrap_recorder_open;
__typeof__(profiles_read) __wrap_profiles_read;

opdock_status __wrap_recorder_open(const struct config *config, struct recorder **opened) {
    (void)opened;
    const char *path = NULL;
    return config_path(config, config->record, &path);
}

opdock_status __wrap_profiles_read(struct arena *arena, const char *path,
                                   struct profile **profiles) {
    (void)arena, (void)profiles;
    return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s is not read", path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct memory_file file;
    opdock_context *context = context_with_toy();
    if (context_read_config(context, file_of(&file, data, size)) == OPDOCK_OK &&
        config_check(&context->registry) == OPDOCK_OK) {
        context->config.probe_seconds = 0;
        put_to_use(context);
    }
    opdock_close(context);
    return 0;
}
