/* The plugin "witness", which notes in the file "ran" each process that runs any of its code. FAULT
 * is "witness", or "impostor" for another build. Files in the working directory steer it. It finds
 * a library through $ORIGIN/../lib, and its own folder through dladdr. */
#include <opdock/plugin.h>

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int runtime_answers(void);

__attribute__((constructor)) static void note_process(void) {
    FILE *ran = fopen("ran", "ae");
    if (!ran)
        abort();
    fprintf(ran, "%s in %s\n", FAULT,
            strcmp(program_invocation_short_name, "opdock-probe") == 0 ? "probe" : "host");
    fclose(ran);
}

/* Long after loading, it writes whether its manifest is beside it. */
static opdock_status run(const opdock_job *job) {
    static const char anchor = 0;
    char path[4096];
    Dl_info own;
    if (!dladdr(&anchor, &own))
        return job->host->fail(OPDOCK_ERROR_PLUGIN, "it cannot find its own file");
    snprintf(path, sizeof path, "%.*s/witness.yaml",
             (int)(strrchr(own.dli_fname, '/') - own.dli_fname), own.dli_fname);
    *job->args[1].first = (char)(access(path, R_OK) == 0);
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
                                   .name = "witness",
                                   .impls = (const opdock_impl *const[]){&impl, NULL}};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    if (!runtime_answers() || access("no_driver", F_OK) == 0)
        return host->fail(OPDOCK_ERROR_UNSUPPORTED, "there is no driver");
    if (access("crash", F_OK) == 0)
        abort();
    *plugin = &self;
    return OPDOCK_OK;
}
