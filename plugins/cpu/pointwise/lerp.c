/* The lerp kernels. Both branches of the op's formula are base + factor * (end - start), where the
 * weight selects the base and the factor. Halves widen to f32 in registers and are rounded once. */
#include "row.h"

enum { START = 1, END, WEIGHT };

INLINE vec by_branch(struct spec spec, int lane_bytes, vmask near_start, vec start, vec end) {
    if (spec.base)
        return spec.base == START ? start : end;
    return mask_select(lane_bytes, near_start, start, end);
}

INLINE vf32 lerp_f32(struct spec spec, vf32 start, vf32 end, vf32 weight) {
    vmask near_start = vec_compare(OPDOCK_F32, OPDOCK_LT, (vec)((vu32)weight & INT32_MAX),
                                   (vec)((vf32){0} + 0.5F));
    return vec_fma_f32((vf32)by_branch(spec, 4, near_start, (vec)weight, (vec)(-(1 - weight))),
                       end - start, (vf32)by_branch(spec, 4, near_start, (vec)start, (vec)end));
}

INLINE vf64 lerp_f64(struct spec spec, vf64 start, vf64 end, vf64 weight) {
    vmask near_start =
        vec_compare(OPDOCK_F64, OPDOCK_LT, (vec)((vu64)weight & INT64_MAX), (vec)((vf64){0} + 0.5));
    return vec_fma_f64((vf64)by_branch(spec, 8, near_start, (vec)weight, (vec)(-(1 - weight))),
                       end - start, (vf64)by_branch(spec, 8, near_start, (vec)start, (vec)end));
}

/* Widens the odd or the even bf16 lanes to f32, which needs no shuffle. */
INLINE vf32 widen_alternate(vec halves, int odd) {
    return (vf32)(odd ? (vu32)halves & 0xffff0000 : (vu32)halves << 16);
}

INLINE vf32 weights_f32(const struct source *weight, struct spec spec, int index, int64_t count) {
    if (spec.types[3] == OPDOCK_BF16)
        return widen_alternate(
            spec.last_broadcast ? weight->repeated : source_load(weight, 0, count), index);
    if (spec.types[3] == OPDOCK_F16 && spec.last_broadcast)
        return vec_widen_f16(weight->repeated);
    vec weights = spec.last_broadcast ? weight->repeated
                                      : (vec)source_load_f32(weight, spec.types[3], index, count);
    if (spec.types[0] != OPDOCK_BF16)
        return (vf32)weights;
    /* Only an f32 weight can bring a NaN with low bits set, which vec_round_bf16 forbids. */
    return (vf32)mask_select(4, vec_compare(OPDOCK_F32, OPDOCK_EQ, weights, weights), weights,
                             (vec)((vu32){0} + 0x7fc00000));
}

INLINE vf32 lerp_in_order(const struct source *in, struct spec spec, int index, int64_t count) {
    return lerp_f32(spec, source_load_f32(&in[0], spec.types[1], index, count),
                    source_load_f32(&in[1], spec.types[2], index, count),
                    weights_f32(&in[2], spec, index, count));
}

INLINE vec lerp_bf16(const struct source *in, struct spec spec, int64_t count) {
    if (spec.types[3] == OPDOCK_F32 && !spec.last_broadcast)
        return vec_high_halves(vec_round_bf16(lerp_in_order(in, spec, 0, count)),
                               vec_round_bf16(lerp_in_order(in, spec, 1, count)));
    vec start = source_load(&in[0], 0, count);
    vec end = source_load(&in[1], 0, count);
    vf32 even = lerp_f32(spec, widen_alternate(start, 0), widen_alternate(end, 0),
                         weights_f32(&in[2], spec, 0, count));
    vf32 odd = lerp_f32(spec, widen_alternate(start, 1), widen_alternate(end, 1),
                        weights_f32(&in[2], spec, 1, count));
    return vec_narrow_bf16_alternate(even, odd);
}

INLINE vec lerp_vec(const struct source *in, struct spec spec, int64_t count) {
    switch (spec.types[0]) {
    case OPDOCK_F16:
        return vec_narrow_f16(lerp_in_order(in, spec, 0, count), lerp_in_order(in, spec, 1, count));
    case OPDOCK_BF16: return lerp_bf16(in, spec, count);
    case OPDOCK_F32: return (vec)lerp_in_order(in, spec, 0, count);
    default:
        return (vec)lerp_f64(
            spec, (vf64)source_load(&in[0], 0, count), (vf64)source_load(&in[1], 0, count),
            (vf64)(spec.last_broadcast ? in[2].repeated : source_load(&in[2], 0, count)));
    }
}

/* Whether |weight| < 0.5. Floats of one sign sort as their bits do, and NaNs sort above all
 * others. */
INLINE bool is_below_half(const char *weight, opdock_type type) {
    static const uint64_t halves[] = {0x3800, 0x3f00, 0x3f000000, 0x3fe0000000000000};
    const int size = opdock_type_size(type);
    uint64_t bits = 0;
    memcpy(&bits, weight, (size_t)size);
    return (bits & UINT64_MAX >> (65 - 8 * size)) < halves[type - OPDOCK_F16];
}

INLINE void lerp_row_from(const struct row *row, opdock_type type, opdock_type weight, int base) {
    const struct spec spec = {.inputs = 3,
                              .types = {type, type, type, weight},
                              .last_broadcast = base != 0,
                              .base = base};
    run_row(row, spec, lerp_vec);
}

INLINE void lerp_row(const struct row *row, opdock_type type, opdock_type weight) {
    if (!(row->broadcast >> WEIGHT & 1) || (row->gap && row->gap[WEIGHT]))
        lerp_row_from(row, type, weight, 0);
    else if (is_below_half(row->at[WEIGHT], weight))
        lerp_row_from(row, type, weight, START);
    else
        lerp_row_from(row, type, weight, END);
}

#define PAIRS(X) X(F16, F16) X(F16, F32) X(BF16, BF16) X(BF16, F32) X(F32, F32) X(F64, F64)

#define KERNEL(t, w)                                                                               \
    static void lerp_##t##_##w(const struct row *row) {                                            \
        lerp_row(row, OPDOCK_##t, OPDOCK_##w);                                                     \
    }
PAIRS(KERNEL)

#define ENTRY(t, w) [OPDOCK_##t - OPDOCK_F16][OPDOCK_##w - OPDOCK_F16] = lerp_##t##_##w,
static row_kernel *const kernels[4][4] = {PAIRS(ENTRY)};

row_kernel *FOR_ISA(lerp)(opdock_pointwise *plan) {
    return kernels[plan->as[0] - OPDOCK_F16][plan->as[3] - OPDOCK_F16];
}
