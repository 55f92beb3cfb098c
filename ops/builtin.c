/* Registers the built-in ops as a vendor's plugin would its own. */
#include "builtin.h"

const opdock_plugin *opdock_builtin_entry(void) {
    static const opdock_op_def *const ops[] = {&op_lt,
                                               &op_le,
                                               &op_gt,
                                               &op_ge,
                                               &op_eq,
                                               &op_ne,
                                               &op_lerp,
                                               &op_copy,
                                               &op_topk,
                                               &op_partition,
                                               &op_argpartition,
                                               &op_sort,
                                               &op_argsort,
                                               &op_moe_route,
                                               &op_attention,
                                               &op_all_reduce,
                                               &op_all_reduce_rmsnorm,
                                               &op_qk_norm,
                                               NULL};
    static const opdock_plugin plugin = {
        .size = sizeof plugin, .abi = OPDOCK_ABI, .name = "reference", .ops = ops};
    return &plugin;
}
