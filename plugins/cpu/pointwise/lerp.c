/* lerp. Both branches of the contract are base + factor * (end - start), with the base and the
 * factor selected by the weight. Halves widen to f32 in registers and are rounded once. */
#include "row.h"

INLINE vf32 lerp_f32(vf32 start, vf32 end, vf32 weight) {
    vec near_start = (vec)((vf32)((vu32)weight & 0x7fffffff) < 0.5F);
    return vec_fma_f32((vf32)vec_select(near_start, (vec)weight, (vec)(-(1 - weight))), end - start,
                       (vf32)vec_select(near_start, (vec)start, (vec)end));
}

INLINE vf64 lerp_f64(vf64 start, vf64 end, vf64 weight) {
    vec near_start = (vec)((vf64)((vu64)weight & INT64_MAX) < 0.5);
    return vec_fma_f64((vf64)vec_select(near_start, (vec)weight, (vec)(-(1 - weight))), end - start,
                       (vf64)vec_select(near_start, (vec)start, (vec)end));
}

INLINE vf32 lerp_part(const struct source *in, struct form form, int index, int64_t count) {
    return lerp_f32(source_load_f32(&in[0], form.types[1], index, count),
                    source_load_f32(&in[1], form.types[2], index, count),
                    source_load_f32(&in[2], form.types[3], index, count));
}

INLINE vec lerp_vec(const struct source *in, struct form form, int64_t count) {
    if (form.types[0] == OPDOCK_F64)
        return (vec)lerp_f64((vf64)source_load(&in[0], 0, count),
                             (vf64)source_load(&in[1], 0, count),
                             (vf64)source_load(&in[2], 0, count));
    if (form.types[0] == OPDOCK_F32)
        return (vec)lerp_part(in, form, 0, count);
    return vec_narrow(form.types[0], lerp_part(in, form, 0, count), lerp_part(in, form, 1, count));
}

#define PAIRS(X) X(F16, F16) X(F16, F32) X(BF16, BF16) X(BF16, F32) X(F32, F32) X(F64, F64)

#define KERNEL(t, w)                                                                               \
    static void lerp_##t##_##w(const struct row *row) {                                            \
        struct form form = {3, {OPDOCK_##t, OPDOCK_##t, OPDOCK_##t, OPDOCK_##w}, 0};               \
        run_row(row, form, lerp_vec);                                                              \
    }
PAIRS(KERNEL)

#define ENTRY(t, w) [OPDOCK_##t - OPDOCK_F16][OPDOCK_##w - OPDOCK_F16] = lerp_##t##_##w,
static row_kernel *const kernels[4][4] = {PAIRS(ENTRY)};

row_kernel *FOR_ISA(lerp)(opdock_pointwise *plan) {
    return kernels[plan->as[0] - OPDOCK_F16][plan->as[3] - OPDOCK_F16];
}
