/* opdock-probe MANIFEST [DEVICE DRIVERS_MANIFEST]: the program that plugin/probe.c spawns.
 *
 * It only has to survive. A plugin that fails cleanly here fails again in the host, which then
 * reports the reason. */
#include "context/context.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static opdock_status load(opdock_context *context, const char *manifest) {
    TRY(plugin_add(&context->registry, manifest));
    struct plugin *plugin = context->registry.plugins;
    TRY(plugin_load(&context->registry, plugin));
    for (size_t i = 0; i < plugin->devices.count; i++) {
        struct driver *driver = NULL;
        driver_find(&context->registry, plugin->devices.items[i]->text, &driver);
    }
    return OPDOCK_OK;
}

static opdock_status open_with(opdock_context *context, const char *manifest, const char *name,
                               const char *drivers_manifest) {
    opdock_device *device = NULL;
    TRY(plugin_add(&context->registry, drivers_manifest));
    if (strcmp(manifest, drivers_manifest) != 0)
        TRY(plugin_add(&context->registry, manifest));
    return device_open(context, name, &device);
}

int main(int argc, char **argv) {
    if ((argc != 2 && argc != 4) || argv[1][0] != '/' || argv[argc - 1][0] != '/') {
        fputs("opdock-probe is started by libopdock, for a config with \"probe: true\"\n", stderr);
        return 2;
    }
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#ifdef SYS_close_range /* keep the host's open files from the plugin */
    syscall(SYS_close_range, PROBE_DESCRIPTOR + 1, ~0U, 0);
#endif
    opdock_context *context = NULL;
    if (context_create(&context) != OPDOCK_OK)
        _exit(1);
    if (argc == 2)
        load(context, argv[1]);
    else
        open_with(context, argv[1], argv[2], argv[3]);
    _exit(write(PROBE_DESCRIPTOR, "", 1) != 1);
}
