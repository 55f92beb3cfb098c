/* opdock-probe KEY DEVICE STAMPS MANIFEST [STAMPS MANIFEST]: the program that plugin/probe.c
 * spawns. It loads the plugins, and opens DEVICE unless that is empty. KEY, unless empty, names the
 * verdict.
 *
 * It only has to survive. A plugin that fails cleanly here fails again in the host, which then
 * reports the reason. */
#include "context/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The stamps are those of the files that the host checked. No other file is loaded. */
static bool add(struct registry *registry, char *stamps, const char *manifest) {
    struct plugin **added = registry->plugins_end;
    if (*manifest != '/' || plugin_add(registry, manifest) != OPDOCK_OK)
        return false;
    const uint64_t manifest_stamp = strtoull(stamps, &stamps, 16);
    (*added)->library_stamp = strtoull(stamps, &stamps, 16);
    (*added)->pinned = strtoull(stamps, &stamps, 16);
    (*added)->checked_by_host = true;
    return file_stamp_at(manifest) == manifest_stamp;
}

/* Returns whether all of the plugins' start-up code ran. */
static bool try_plugins(opdock_context *context, const char *name) {
    struct registry *registry = &context->registry;
    struct plugin *first = registry->plugins;
    opdock_device *device = NULL;
    bool whole =
        (*name ? device_open(context, name, &device) : plugin_load(registry, first)) == OPDOCK_OK;
    for (size_t i = 0; i < first->devices.count && !*name; i++) {
        struct driver *driver = NULL;
        driver_find(registry, first->devices.items[i]->text, &driver);
    }
    EACH (const struct plugin, plugin, registry->plugins)
        whole &= plugin->state == PLUGIN_LOADED;
    return whole;
}

static bool tell_host(char progress) {
    return write(PROBE_DESCRIPTOR, &progress, 1) == 1;
}

int main(int argc, char **argv) {
    if (argc != 5 && argc != 7) {
        fputs("opdock-probe is started by libopdock, to try a plugin before it loads it\n", stderr);
        return 2;
    }
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#ifdef SYS_close_range /* keep the host's open files from the plugin */
    syscall(SYS_close_range, PROBE_DESCRIPTOR + 1, ~0U, 0);
#endif
    opdock_context *context = NULL;
    if (context_create(&context) != OPDOCK_OK || !tell_host(PROBE_STARTED))
        _exit(1);
    bool unchanged = true;
    for (int i = 3; i < argc && unchanged; i += 2)
        unchanged = add(&context->registry, argv[i], argv[i + 1]);
    const bool whole = unchanged && try_plugins(context, argv[2]);
    if (unchanged && *argv[1])
        verdict_store_pass(argv[1], whole);
    _exit(!tell_host(PROBE_SURVIVED));
}
