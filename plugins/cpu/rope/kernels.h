/* rope on the cpu. A token's sines and cosines are computed once, and then turn all of its heads.
 */
#ifndef OPDOCK_CPU_ROPE_KERNELS_H
#define OPDOCK_CPU_ROPE_KERNELS_H

#include "strided.h"

#include <opdock/sdk/rope.h>

enum { MAX_PAIRS = 256 }; /* that the kernels take */

/* Both times the call's scale. Where pairs are interleaved they are for each feature, and the sine
 * of a pair's first is negated. */
struct angles {
    _Alignas(LINE_BYTES) float cosines[2 * MAX_PAIRS];
    float sines[2 * MAX_PAIRS];
};

/* Heads whose features are contiguous, in f32 or halves. Strides are in bytes. */
struct heads {
    char *out; /* may be x */
    const char *x;
    int64_t count, out_stride, x_stride;
    int64_t ahead; /* the distance to the heads that are to be prefetched */
    bool stream;   /* use non-temporal stores; every head's pairs must then fill aligned lines */
};

struct rope_kernels {
    /* `frequencies` has MAX_PAIRS, of which those past the call's are 0. */
    void (*angles)(struct angles *to, const opdock_rope_call *call, const float *frequencies,
                   float position);
    void (*turn)(const struct heads *heads, const opdock_rope_call *call,
                 const struct angles *angles);
};

extern const struct rope_kernels rope_portable, rope_avx2, rope_avx512;

/* plain.c: turns a token of any dtype, strides and number of pairs, in f64. */
void turn_plainly(const struct isa *isa, const opdock_rope_call *call, int64_t token);

/* The features of a head of a tensor [tokens, heads, features]. */
static inline struct strided head_of(const opdock_arg *tensor, int64_t token, int64_t head) {
    const int64_t size = opdock_type_size(tensor->type);
    return (struct strided){tensor->first +
                                (token * tensor->strides[0] + head * tensor->strides[1]) * size,
                            tensor->shape[2] > 1 ? tensor->strides[2] * size : size, tensor->type};
}

#endif
