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
    /* In bytes from each operand's first element. Axes are flipped so that the output ascends. */
    int64_t offset[OPDOCK_LOOP_OPERANDS];
    opdock_axis axes[OPDOCK_MAX_RANK]; /* innermost first */
} opdock_loop;

/* Operand 0 is the output, which the others broadcast to. A scalar has strides of 0. */
void opdock_loop_plan(opdock_loop *loop, const opdock_arg *const *operands, int count);
/* The same over all axes but the last, along which the tensors must be alike. The first tensor must
 * not be empty. */
void opdock_loop_plan_rows(opdock_loop *loop, const opdock_arg *const *tensors, int count);

/* Whether one flat loop can walk the argument beside a dense output of `count` elements. */
static inline bool opdock_is_flat(const opdock_arg *arg, int64_t count) {
    return arg->count <= 1 || (arg->dense && arg->count == count);
}

static inline int opdock_ceil_log2(int64_t value) {
    return value <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)value - 1);
}

/* Fast division by a constant, for a kernel that splits an index below 2^31: index / length is (the
 * high word of index * multiplier + index) >> shift. */
typedef struct opdock_divisor {
    uint32_t length, multiplier, shift;
} opdock_divisor;

static inline opdock_divisor opdock_divisor_of(int64_t length) {
    const int shift = opdock_ceil_log2(length);
    const uint64_t excess = ((uint64_t)1 << shift) - (uint64_t)length;
    const opdock_divisor divisor = {
        (uint32_t)length, (uint32_t)((excess << 32) / (uint64_t)length + 1), (uint32_t)shift};
    return divisor;
}

/* Returns the address of the element that broadcasts to `frame`'s `index`th, in row-major order. */
char *opdock_element(const opdock_arg *tensor, const opdock_arg *frame, int64_t index);

#ifdef __cplusplus
}
#endif
#endif
