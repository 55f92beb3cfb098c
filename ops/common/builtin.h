/* The built-in ops' definitions. Each family's define.c gives `op_NAME` for each of its ops. */
#ifndef OPDOCK_OPS_BUILTIN_H
#define OPDOCK_OPS_BUILTIN_H

#include "op_names.h" /* generated from the signatures */

#include <opdock/plugin.h>

#define DECLARE_OP(op)                                                                             \
    extern const char op##_help[];                                                                 \
    extern const opdock_param *const op##_params[];                                                \
    extern const opdock_op_def op_##op;
EACH_BUILTIN_OP(DECLARE_OP)
#undef DECLARE_OP

/* The fields of an opdock_op_def that come from the family's signature.c. */
#define SIGNATURE(op)                                                                              \
    .size = sizeof(opdock_op_def), .name = #op, .help = op##_help, .params = op##_params

const opdock_plugin *opdock_builtin_entry(void);

#endif
