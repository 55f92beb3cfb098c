/* Turns broadcast, strided views into the fewest nested loops, in the output's memory order. */
#ifndef OPDOCK_SDK_LOOP_H
#define OPDOCK_SDK_LOOP_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_LOOP_OPERANDS 4

typedef struct opdock_axis {
    int64_t length;
    int64_t stride[OPDOCK_LOOP_OPERANDS]; /* in bytes; 0 where an operand broadcasts */
} opdock_axis;

typedef struct opdock_loop {
    int32_t ndim; /* at least 1 */
    int64_t count;
    /* In bytes from each operand's first element, as axes are flipped to walk the output upward. */
    int64_t offset[OPDOCK_LOOP_OPERANDS];
    opdock_axis axes[OPDOCK_MAX_RANK]; /* innermost first */
} opdock_loop;

/* Operand 0 is the output, which the others broadcast to. A number has strides of 0. */
void opdock_loop_plan(opdock_loop *loop, const opdock_arg *const *operands, int count);

/* Whether the argument can be walked in one line beside a dense output of `count` elements. */
static inline bool opdock_is_flat(const opdock_arg *arg, int64_t count) {
    return arg->count <= 1 || (arg->dense && arg->count == count);
}

/* The address of the element that lands on the `index`th, in row-major order, of `frame`. */
char *opdock_element(const opdock_arg *tensor, const opdock_arg *frame, int64_t index);

#ifdef __cplusplus
}
#endif
#endif
