/* Implements `trace: nvtx`: an NVTX range around each call, on any device. NVTX is header-only, and
 * does nothing unless a profiler is attached. */
#include <opdock/plugin.h>

#include <nvtx3/nvToolsExt.h>

static void range_begin(const char *name) {
    nvtxRangePushA(name);
}

static void range_end(void) {
    nvtxRangePop();
}

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_plugin self = {.size = sizeof self,
                                       .abi = OPDOCK_ABI,
                                       .name = "nvtx",
                                       .range_begin = range_begin,
                                       .range_end = range_end};
    (void)host;
    *plugin = &self;
    return OPDOCK_OK;
}
