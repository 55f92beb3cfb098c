/* What the definitions and implementations of pointwise ops share. */
#ifndef OPDOCK_SDK_POINTWISE_H
#define OPDOCK_SDK_POINTWISE_H

#include <opdock/sdk/loop.h>
#include <opdock/sdk/number.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- For definitions ---- */

/* Broadcasts the tensors among the first `count` arguments, as NumPy does. Sets no type. */
opdock_status opdock_broadcast(const opdock_job *job, uint32_t count, opdock_shape *out);

/* The memory layout of a call's tensors. Under 2^18 elements only the first three are used. */
typedef enum opdock_layout_class {
    OPDOCK_LAYOUT_FLAT,          /* each is dense, or a single element */
    OPDOCK_LAYOUT_ROWS,          /* each is contiguous or broadcast along the output's rows */
    OPDOCK_LAYOUT_CROSSED,       /* one is neither, as in a transpose */
    OPDOCK_LAYOUT_SHORT_ROWS,    /* rows of up to 32 elements */
    OPDOCK_LAYOUT_SHORT_CROSSED, /* crossed, with output rows of up to 16 elements */
    /* Crossed at a stride over 8, and neighbouring elements land over 512 apart in the output. */
    OPDOCK_LAYOUT_FAR_CROSSED,
    /* From 2^23 elements: rows that are neither short nor a whole number of cache lines, and so
     * fill no aligned tile. In a transpose, a row may span two axes. */
    OPDOCK_LAYOUT_RAGGED_ROWS,
    OPDOCK_LAYOUT_RAGGED_CROSSED
} opdock_layout_class;

/* These are for an op whose first `inputs` arguments are followed by its output. A class is a
 * layout and a range of sizes. Ranges split at 2^14 elements, and at each doubling from 2^18 to
 * 2^23. */
#define OPDOCK_POINTWISE_CLASSES 44
opdock_layout_class opdock_pointwise_layout(const opdock_job *job, uint32_t inputs);
uint32_t opdock_pointwise_class(const opdock_job *job, uint32_t inputs);
void opdock_pointwise_typical(uint32_t class_index, const char *dtype, uint32_t inputs, char *text,
                              size_t capacity);

/* ---- For implementations: a call, with the contract's rules for types and numbers applied ---- */

typedef enum opdock_pointwise_op {
    OPDOCK_LT,
    OPDOCK_LE,
    OPDOCK_EQ,
    OPDOCK_NE,
    OPDOCK_GT,
    OPDOCK_GE,
    OPDOCK_LERP,
    OPDOCK_COPY,
    OPDOCK_ADD,
    OPDOCK_MUL,
    OPDOCK_ACTIVATE
} opdock_pointwise_op;

/* These two expand X(name, code, family) for each of their ops, to build a plugin's table. */
#define OPDOCK_POINTWISE_OPS(X)                                                                    \
    X("lt", OPDOCK_LT, compare)                                                                    \
    X("le", OPDOCK_LE, compare)                                                                    \
    X("gt", OPDOCK_GT, compare)                                                                    \
    X("ge", OPDOCK_GE, compare)                                                                    \
    X("eq", OPDOCK_EQ, compare)                                                                    \
    X("ne", OPDOCK_NE, compare)                                                                    \
    X("lerp", OPDOCK_LERP, lerp)                                                                   \
    X("copy", OPDOCK_COPY, copy)
#define OPDOCK_ARITHMETIC_OPS(X)                                                                   \
    X("add", OPDOCK_ADD, binary)                                                                   \
    X("mul", OPDOCK_MUL, binary)                                                                   \
    X("activate", OPDOCK_ACTIVATE, activate)

/* Operand 0 is the output. A scalar is held in `bits`, as one element of its `stored` type. */
typedef struct opdock_pointwise {
    int operands;
    opdock_pointwise_op op; /* never GT or GE: the sides are swapped instead */
    const opdock_arg *arg[OPDOCK_LOOP_OPERANDS];
    opdock_type stored[OPDOCK_LOOP_OPERANDS];
    opdock_type as[OPDOCK_LOOP_OPERANDS]; /* the type to convert each operand to before the op */
    uint64_t bits[OPDOCK_LOOP_OPERANDS];
    int32_t activation; /* an opdock_activation; set only for activate */
} opdock_pointwise;

static inline bool opdock_is_tensor(const opdock_arg *arg) {
    return arg->value.tag == OPDOCK_TAG_TENSOR;
}

/* In a comparison, both sides are `as` their common stored type, or else as one of i32, i64, u64,
 * f32 and f64; but a signed integer against a u64 stays i64 against u64.
 * In a lerp, start and end are `as` the output. So is a weight that is stored as it, and any other
 * weight is `as` the type to compute in. In a copy, the source is `as` the output.
 * In add, mul and activate, every input is `as` the output, and a scalar is stored as it. activate
 * has a third operand only if it has `times`. */
void opdock_plan_pointwise(opdock_pointwise *plan, const opdock_job *job, opdock_pointwise_op op);

/* Whether all the operand's packs, of `pack` elements along the loop's axis `along`, are
 * aligned. */
static inline bool opdock_packs_are_aligned(const opdock_pointwise *plan, const opdock_loop *loop,
                                            int operand, int32_t along, int32_t pack) {
    uintptr_t starts = (uintptr_t)plan->arg[operand]->first + (uintptr_t)loop->offset[operand];
    for (int32_t axis = 0; axis < loop->ndim; axis++)
        starts |= axis == along ? 0 : (uintptr_t)loop->axes[axis].stride[operand];
    return !(starts & (uintptr_t)(pack * opdock_type_size(plan->stored[operand]) - 1));
}

/* Returns NULL if every operand is broadcast along the output's rows or lies in aligned packs, and
 * otherwise the reason. */
const char *opdock_packing_refusal(const opdock_pointwise *plan, const opdock_loop *loop,
                                   int32_t pack);

#ifdef __cplusplus
}
#endif
#endif
