/* Two releases of the plugin "release", whose copy writes the release's number. It finds a library
 * through $ORIGIN, and its own file through dladdr. With RUNTIME, this is that library. */
#include <opdock/plugin.h>

OPDOCK_EXPORT int runtime_answers(void);

#ifdef RUNTIME
int runtime_answers(void) {
    return 1;
}
#else
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* As a package manager might, at the worst moment. */
__attribute__((constructor)) static void upgrade_while_loading(void) {
    rename("plugins/meanwhile.so", "plugins/release.so");
}

static opdock_status run(const opdock_job *job) {
    *job->args[1].first = RELEASE;
    return OPDOCK_OK;
}

static const opdock_impl impl = {.size = sizeof impl,
                                 .name = "copy",
                                 .op = "copy",
                                 .kind = "cpu",
                                 .fixed_priority = 1000,
                                 .run = run};
static const opdock_plugin self = {.size = sizeof self,
                                   .abi = OPDOCK_ABI,
                                   .name = "release",
                                   .impls = (const opdock_impl *const[]){&impl, NULL}};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    Dl_info own;
    if (!runtime_answers() || !dladdr(&self, &own) || access(own.dli_fname, R_OK) != 0 ||
        strcmp(strrchr(own.dli_fname, '/'), "/release.so") != 0)
        return host->fail(OPDOCK_ERROR_PLUGIN, "it cannot find its own file");
    *plugin = &self;
    return OPDOCK_OK;
}
#endif
