/* What every implementation of topk, partition, argpartition, sort, argsort and moe_route needs:
 * the call as rows, the ops' order as unsigned keys, and the classes that calls are routed by. */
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

/* Where an op has each argument. 0, which is x, means that it has none. */
typedef struct opdock_selection_args {
    uint8_t k, kth, axis, descending, index_dtype, values, indices;
} opdock_selection_args;

opdock_selection_args opdock_selection_args_of(opdock_selection_op op);

/* Each row of x gives a row of values, of indices or of both: the first `kept` of its stable sort,
 * or where `kth` is not negative a partition at it. */
typedef struct opdock_selection {
    opdock_type type;
    bool descending;
    int32_t index_bytes; /* 0 with no indices */
    int64_t length, kept, kth;
    const opdock_arg *arg[OPDOCK_ROW_OPERANDS]; /* NULL for an output that the op lacks */
    int64_t step[OPDOCK_ROW_OPERANDS];          /* in bytes, along a row */
    opdock_loop rows;                           /* the other axes, in the memory order of x */
} opdock_selection;

void opdock_plan_selection(opdock_selection *plan, const opdock_job *job, opdock_selection_op op);

/* The address of each operand's row, or NULL. */
void opdock_selection_row(const opdock_selection *plan, int64_t row, char **at);

/* ---- Keys ---- */

/* Turns elements into unsigned keys of their own width, of which the least comes first. */
typedef struct opdock_order {
    uint64_t sign;     /* of a float; else 0 */
    uint64_t infinity; /* its bits */
    uint64_t flip;     /* applied last */
    bool truth;        /* any bit set means 1 */
} opdock_order;

opdock_order opdock_order_of(opdock_type type, bool descending);

static inline uint64_t opdock_key(const opdock_order *order, uint64_t bits) {
    if (order->sign) {
        const uint64_t magnitude = bits & (order->sign - 1);
        if (magnitude > order->infinity)
            bits = order->sign - 1;
        else if (bits & order->sign)
            bits = magnitude ? bits ^ (order->sign - 1) : 0;
    }
    return (order->truth ? bits != 0 : bits) ^ order->flip;
}

/* ---- Classes ---- */

/* A class is (k * LENGTHS + length) * COUNTS + count, of buckets of topk's k, of the rows' length
 * and of their number. The other ops have the first bucket of k alone. */
enum { OPDOCK_SELECTION_KS = 5, OPDOCK_SELECTION_LENGTHS = 11, OPDOCK_SELECTION_COUNTS = 5 };
enum { OPDOCK_SORT_CLASSES = OPDOCK_SELECTION_LENGTHS * OPDOCK_SELECTION_COUNTS };
enum { OPDOCK_TOPK_CLASSES = OPDOCK_SELECTION_KS * OPDOCK_SORT_CLASSES };

uint32_t opdock_selection_class(const opdock_job *job, opdock_selection_op op);
void opdock_selection_typical(opdock_selection_op op, uint32_t class_index, const char *dtype,
                              char *text, size_t capacity);

/* ---- moe_route ---- */

typedef struct opdock_routing {
    const opdock_arg *logits, *bias; /* bias may be NULL */
    const opdock_arg *weights, *ids;
    int64_t tokens;
    int32_t experts, k;
    int32_t groups, top_groups, group_size; /* one group, where all are eligible */
    bool sigmoid, renormalize;
    float scale;
} opdock_routing;

opdock_routing opdock_plan_routing(const opdock_job *job);

#ifdef __cplusplus
}
#endif
#endif
