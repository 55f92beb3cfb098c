/* What every implementation of topk, partition, argpartition, sort, argsort and moe_route needs:
 * the call as rows, and the ops' order as unsigned keys. */
#ifndef OPDOCK_SDK_SELECTION_H
#define OPDOCK_SDK_SELECTION_H

#include <opdock/sdk/loop.h>
#include <opdock/sdk/number.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum opdock_selection_op {
    OPDOCK_TOPK,
    OPDOCK_PARTITION,
    OPDOCK_ARGPARTITION,
    OPDOCK_SORT,
    OPDOCK_ARGSORT
} opdock_selection_op;

/* ---- Rows ---- */

enum { OPDOCK_ROW_X, OPDOCK_ROW_VALUES, OPDOCK_ROW_INDICES, OPDOCK_ROW_OPERANDS };

/* The position of each of an op's arguments. 0, which is that of x, means that the op lacks it. */
typedef struct opdock_selection_args {
    uint8_t k, kth, axis, descending, index_dtype, values, indices;
} opdock_selection_args;

opdock_selection_args opdock_selection_args_of(opdock_selection_op op);

/* Each row of x gives a row of values, of indices or of both: the first `kept` elements of its
 * stable sort, or, if `kth` is not negative, a partition at `kth`. */
typedef struct opdock_selection {
    opdock_type type;
    bool descending;
    int32_t index_bytes; /* 0 with no indices */
    int64_t length, kept, kth;
    const opdock_arg *arg[OPDOCK_ROW_OPERANDS]; /* NULL for an output that the op lacks */
    int64_t step[OPDOCK_ROW_OPERANDS];          /* the stride along a row, in bytes */
    opdock_loop rows;                           /* the other axes, in the memory order of x */
} opdock_selection;

void opdock_plan_selection(opdock_selection *plan, const opdock_job *job, opdock_selection_op op);

/* Sets `at` to the address of each operand's row, or to NULL for an absent output. */
void opdock_selection_row(const opdock_selection *plan, int64_t row, char **at);

/* ---- Keys ---- */

/* How to turn elements into unsigned keys of their own width, which sort in ascending order. A
 * float's bits must first be made a two's complement number, with one zero and one NaN. */
typedef struct opdock_order {
    uint64_t sign;     /* a float's sign bit, or 0 */
    uint64_t infinity; /* the bits of a float's infinity */
    uint64_t flip;     /* XORed in last */
    bool truth;        /* the type is bool, so any bit set means 1 */
} opdock_order;

opdock_order opdock_order_of(opdock_type type, bool descending);

/* ---- moe_route ---- */

typedef struct opdock_routing {
    const opdock_arg *logits, *bias; /* bias may be NULL */
    const opdock_arg *weights, *ids;
    int64_t tokens;
    int32_t experts, k;
    int32_t groups, top_groups, group_size; /* one group if all experts are eligible */
    bool sigmoid, renormalize;
    float scale;
} opdock_routing;

opdock_routing opdock_plan_routing(const opdock_job *job);

#ifdef __cplusplus
}
#endif
#endif
