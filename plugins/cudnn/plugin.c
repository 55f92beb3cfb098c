/* cuDNN as a plugin for cuda. It uses the installed headers alone, as a vendor's would. */
#include "attention.h"
#include "library.h"

#include <opdock/sdk/library.h>

static const opdock_flag least_queries = {
    .size = sizeof least_queries,
    .name = "least_queries",
    .help =
        "attention with fewer queries is left to other plugins, since each new shape is planned",
    .preset = 512,
    .min = 2,
    .max = 1 << 30,
    .tries = (const char *const[]){NULL}};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_impl *const impls[] = {&attention_impl, NULL};
    static const opdock_flag *const flags[] = {[FLAG_LEAST_QUERIES] = &least_queries, NULL};
    static const opdock_plugin self = {
        .size = sizeof self, .abi = OPDOCK_ABI, .name = "cudnn", .impls = impls, .flags = flags};
    *plugin = &self;
    return opdock_library_find(host, CUDNN_SONAME);
}
