/* The add and mul kernels. Halves widen to f32 in registers and are rounded once. */
#include "row.h"

INLINE vf32 combine_f32(enum arithmetic op, vf32 a, vf32 b) {
    return op == ADD ? a + b : a * b;
}

INLINE vf32 combine_in_order(const struct source *in, enum arithmetic op, opdock_type type,
                             int index, int64_t count) {
    return combine_f32(op, source_load_f32(&in[0], type, index, count),
                       source_load_f32(&in[1], type, index, count));
}

/* The odd and the even lanes widen with no shuffle. */
INLINE vec combine_bf16(enum arithmetic op, vu32 a, vu32 b) {
    return vec_narrow_bf16_alternate(
        combine_f32(op, (vf32)(a << 16), (vf32)(b << 16)),
        combine_f32(op, (vf32)(a & 0xffff0000), (vf32)(b & 0xffff0000)));
}

INLINE vec combine(const struct source *in, enum arithmetic op, opdock_type type, int64_t count) {
    if (type == OPDOCK_F16)
        return vec_narrow_f16(combine_in_order(in, op, type, 0, count),
                              combine_in_order(in, op, type, 1, count));
    const vec a = source_load(&in[0], 0, count);
    const vec b = source_load(&in[1], 0, count);
    if (type == OPDOCK_F64)
        return (vec)(op == ADD ? (vf64)a + (vf64)b : (vf64)a * (vf64)b);
    return type == OPDOCK_F32 ? (vec)combine_f32(op, (vf32)a, (vf32)b)
                              : combine_bf16(op, (vu32)a, (vu32)b);
}

INLINE vec ADD_vec(const struct source *in, struct spec spec, int64_t count) {
    return combine(in, ADD, spec.types[0], count);
}

INLINE vec MUL_vec(const struct source *in, struct spec spec, int64_t count) {
    return combine(in, MUL, spec.types[0], count);
}

#define TYPES(X, op) X(op, F16) X(op, BF16) X(op, F32) X(op, F64)
#define KERNELS(X) TYPES(X, ADD) TYPES(X, MUL)

#define KERNEL(op, t)                                                                              \
    static void op##_##t(const struct row *row) {                                                  \
        run_row(row, (struct spec){.inputs = 2, .types = {OPDOCK_##t, OPDOCK_##t, OPDOCK_##t}},    \
                op##_vec);                                                                         \
    }
KERNELS(KERNEL)

#define ENTRY(op, t) [op][OPDOCK_##t - OPDOCK_F16] = op##_##t,

row_kernel *FOR_ISA(arithmetic)(enum arithmetic op, opdock_type type) {
    static row_kernel *const kernels[2][4] = {KERNELS(ENTRY)};
    return kernels[op][type - OPDOCK_F16];
}
