/* Registers the built-in ops as a vendor's plugin would its own. */
#include "builtin.h"

#define ADDRESS_OF(op) &op_##op,

const opdock_plugin *opdock_builtin_entry(void) {
    static const opdock_op_def *const ops[] = {EACH_BUILTIN_OP(ADDRESS_OF) NULL};
    static const opdock_plugin plugin = {
        .size = sizeof plugin, .abi = OPDOCK_ABI, .name = "reference", .ops = ops};
    return &plugin;
}
