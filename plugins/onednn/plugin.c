/* oneDNN as a plugin for the cpu. It uses the installed headers alone, as a vendor's would. */
#include "library.h"
#include "linear.h"

#include <opdock/sdk/library.h>

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_impl *const impls[] = {&linear_impl, NULL};
    static const opdock_plugin self = {
        .size = sizeof self, .abi = OPDOCK_ABI, .name = "onednn", .impls = impls};
    *plugin = &self;
    return opdock_library_find(host, DNNL_SONAME);
}
