/* What xla_calls.c keeps of a traced call, for the handler in xla_handler.c. */
#ifndef OPDOCK_PYTHON_XLA_H
#define OPDOCK_PYTHON_XLA_H

#include "binding.h"

/* All of a call but its buffers and their shapes. XLA's arguments are the arrays that the op reads
 * or updates. Its results are the outputs, and then the scratch. Both are in the op's order. */
struct xla_call {
    const struct xla_call *next;
    const char *key;
    size_t key_length;
    const struct op *op;
    const opdock_scope *scope;
    int64_t argument_count, result_count;
    opdock_value args[OPDOCK_MAX_PARAMS]; /* an array has only its tag */
    opdock_dtype dtypes[OPDOCK_MAX_PARAMS];
    opdock_packed packed[]; /* one for each packed argument */
};

/* NULL if there is none. It needs no GIL. */
const struct xla_call *xla_call_find(const char *key, size_t length);

#endif
