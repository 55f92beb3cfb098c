/* eq on the cpu for dense f32, with the fault that FAULT names:
 *
 *   keeps_subnormals   none
 *   follows_the_host   it computes in whatever floating-point mode the caller has
 *   resets_the_mode    it sets the default mode, and does not put the caller's back
 *   loads_fast_math    it follows the host, and turns flush-to-zero on as it loads */
#include "../../tools/check/flush_to_zero.h"

#include <opdock/plugin.h>

#include <fenv.h>
#include <string.h>

#define HAS(fault) (strcmp(FAULT, fault) == 0)

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_arg *args = job->args;
    *scratch_bytes = 0;
    for (int i = 0; i < 3; i++)
        if (!args[i].dense || args[i].count != args[2].count ||
            (i < 2 && args[i].type != OPDOCK_F32))
            return "it takes dense f32";
    return NULL;
}

static opdock_status run(const opdock_job *job) {
    const opdock_arg *args = job->args;
    fenv_t callers;
    fegetenv(&callers);
    if (HAS("keeps_subnormals") || HAS("resets_the_mode"))
        fesetenv(FE_DFL_ENV);
    for (int64_t i = 0; i < args[2].count; i++)
        args[2].first[i] = (char)(((float *)args[0].first)[i] == ((float *)args[1].first)[i]);
    if (!HAS("resets_the_mode"))
        fesetenv(&callers);
    return OPDOCK_OK;
}

static const opdock_impl impl = {
    .size = sizeof impl, .name = "eq", .op = "eq", .kind = "cpu", .accepts = accepts, .run = run};
static const opdock_plugin self = {.size = sizeof self,
                                   .abi = OPDOCK_ABI,
                                   .name = FAULT,
                                   .impls = (const opdock_impl *const[]){&impl, NULL}};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    (void)host;
    if (HAS("loads_fast_math"))
        set_flush_to_zero(true);
    *plugin = &self;
    return OPDOCK_OK;
}
