/* The built-in ops' definitions. */
#ifndef OPDOCK_BUILTIN_H
#define OPDOCK_BUILTIN_H

#include <opdock/plugin.h>

extern const opdock_op_def op_lt, op_le, op_gt, op_ge, op_eq, op_ne, op_lerp, op_copy;
extern const opdock_op_def op_topk, op_partition, op_argpartition, op_sort, op_argsort;
extern const opdock_op_def op_moe_route, op_attention;
extern const opdock_op_def op_all_reduce, op_all_reduce_rmsnorm, op_qk_norm;

const opdock_plugin *opdock_builtin_entry(void);

#endif
