/* cuBLASLt as a plugin for cuda. It uses the installed headers alone, as a vendor's would. */
#include "library.h"
#include "linear.h"

#include <opdock/sdk/library.h>

static const opdock_flag workspace_bytes = {
    .size = sizeof workspace_bytes,
    .name = "workspace_bytes",
    .help = "scratch of each product; with less, cuBLASLt has fewer kernels to choose from",
    .preset = 32 << 20,
    .max = 1 << 30,
    .tries = OPDOCK_WORDS("0", "4194304", "33554432")};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_impl *const impls[] = {&linear_impl, NULL};
    static const opdock_flag *const flags[] = {[FLAG_WORKSPACE_BYTES] = &workspace_bytes, NULL};
    static const opdock_plugin self = {
        .size = sizeof self, .abi = OPDOCK_ABI, .name = "cublas", .impls = impls, .flags = flags};
    *plugin = &self;
    return opdock_library_find(host, CUBLAS_SONAME);
}
