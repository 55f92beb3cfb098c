/* The comparison kernels. Each step compares as many input vectors as fill one vector of bools, and
 * joins their masks in registers. Two f16 or two bf16 inputs are compared as 16-bit integer
 * keys. */
#include "row.h"

enum { HELD_VECS = 2 * LINE_BYTES / VEC_BYTES }; /* vectors of halves per cache line of results */

/* Keys sort as the values do, with -0 equal to 0 and NaNs beyond both infinities. */
INLINE vi16 min_nan_key(struct spec spec) {
    return (vi16){0} + (int16_t)(spec.types[1] == OPDOCK_F16 ? 0x7c01 : 0x7f81);
}

/* Makes the keys of the operand that is held in registers. Each NaN becomes a key that fails the
 * comparison, so it needs no test in each row. */
INLINE vec held_keys(struct spec spec, vec halves) {
    const vi16 nan = min_nan_key(spec);
    vec keys = vec_half_keys(halves);
    if (spec.held == 1)
        return mask_select(2, vec_compare(OPDOCK_I16, OPDOCK_LT, (vec)-nan, keys), keys,
                           (vec)((vi16){0} + INT16_MAX));
    return mask_select(2, vec_compare(OPDOCK_I16, OPDOCK_LT, keys, (vec)nan), keys,
                       (vec)((vi16){0} + INT16_MIN));
}

/* If the keys have a <= b, a NaN on either side shows as a below -inf or b above inf. */
INLINE vmask compare_half_keys(struct spec spec, opdock_pointwise_op relation, vec a, vec b) {
    const vi16 nan = min_nan_key(spec);
    a = spec.held == 1 ? a : vec_half_keys(a);
    b = spec.held == 2 ? b : vec_half_keys(b);
    vmask holds = vec_compare(OPDOCK_I16, relation, a, b);
    holds = spec.held == 1 ? holds : mask_where_below(holds, (vec)-nan, a);
    return spec.held == 2 ? holds : mask_where_below(holds, b, (vec)nan);
}

/* A negative i64 is less than every u64. Other values compare as u64. */
INLINE vmask compare_mixed_signs(bool left_signed, opdock_pointwise_op relation, vec a, vec b) {
    vmask negative = vec_compare(OPDOCK_I64, OPDOCK_LT, left_signed ? a : b, (vec){0});
    vmask as_unsigned = vec_compare(OPDOCK_U64, relation, a, b);
    return left_signed && relation != OPDOCK_EQ ? as_unsigned | negative : as_unsigned & ~negative;
}

INLINE vec canonical_bools(vec bytes) {
    return mask_bools(vec_compare(OPDOCK_U8, OPDOCK_LT, (vec){0}, bytes));
}

INLINE bool widens(struct spec spec) {
    return opdock_is_float(spec.types[1]) && spec.types[1] != spec.types[2];
}

/* Returns the mask of the `index`th vector. "Not equal" is computed as "equal", and inverted
 * later. */
INLINE vmask compare_mask(const struct source *in, struct spec spec, int index, int64_t count) {
    opdock_type left = spec.types[1];
    opdock_type right = spec.types[2];
    opdock_pointwise_op relation = spec.relation == OPDOCK_NE ? OPDOCK_EQ : spec.relation;
    if (widens(spec))
        return vec_compare(OPDOCK_F32, relation, (vec)source_load_f32(&in[0], left, index, count),
                           (vec)source_load_f32(&in[1], right, index, count));
    vec a = source_load(&in[0], index, count);
    vec b = source_load(&in[1], index, count);
    if (left != right)
        return compare_mixed_signs(left == OPDOCK_I64, relation, a, b);
    if (left == OPDOCK_BOOL)
        return vec_compare(OPDOCK_U8, relation, canonical_bools(a), canonical_bools(b));
    if (opdock_is_half(left))
        return compare_half_keys(spec, relation, a, b);
    return vec_compare(left, relation, a, b);
}

INLINE int lane_bytes(struct spec spec) {
    return widens(spec) ? 4 : opdock_type_size(spec.types[1]);
}

INLINE vmask compare_mask_2(const struct source *in, struct spec spec, int index, int64_t count) {
    return mask_join(lane_bytes(spec), compare_mask(in, spec, index, count),
                     compare_mask(in, spec, index + 1, count));
}

INLINE vmask compare_mask_4(const struct source *in, struct spec spec, int index, int64_t count) {
    return mask_join(lane_bytes(spec) / 2, compare_mask_2(in, spec, index, count),
                     compare_mask_2(in, spec, index + 2, count));
}

INLINE vec compare_vec(const struct source *in, struct spec spec, int64_t count) {
    vmask mask;
    if (count * lane_bytes(spec) <= VEC_BYTES && lane_bytes(spec) > 1) { /* a short tail */
        mask = compare_mask(in, spec, 0, count);
        for (int bytes = lane_bytes(spec); bytes > 1; bytes /= 2)
            mask = mask_join(bytes, mask, mask);
    } else if (lane_bytes(spec) == 8) {
        mask = mask_join(2, compare_mask_4(in, spec, 0, count), compare_mask_4(in, spec, 4, count));
    } else if (lane_bytes(spec) == 4) {
        mask = compare_mask_4(in, spec, 0, count);
    } else {
        mask = lane_bytes(spec) == 2 ? compare_mask_2(in, spec, 0, count)
                                     : compare_mask(in, spec, 0, count);
    }
    return mask_bools(spec.relation == OPDOCK_NE ? ~mask : mask);
}

/* Compares one part of the row with the held keys, for the cache line of output that starts at
 * `at`. */
INLINE void stream_part(const struct row *row, struct spec spec, const vec *keys, int64_t at,
                        int part) {
    const opdock_pointwise_op relation = spec.relation == OPDOCK_NE ? OPDOCK_EQ : spec.relation;
    const char *own = row->at[3 - spec.held] + 2 * at + part * row->gap[3 - spec.held];
    char *out = row->at[0] + at + part * row->gap[0];
    vec_prefetch(own, row->ahead);
    vec_prefetch(own + LINE_BYTES, row->ahead);
    vmask masks[HELD_VECS];
#pragma GCC unroll 8
    for (int64_t i = 0; i < HELD_VECS; i++) {
        vec halves = vec_load(own + i * VEC_BYTES, VEC_BYTES);
        masks[i] = compare_half_keys(spec, relation, spec.held == 1 ? keys[i] : halves,
                                     spec.held == 1 ? halves : keys[i]);
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < HELD_VECS / 2; i++) {
        vmask mask = mask_join(2, masks[2 * i], masks[2 * i + 1]);
        vec_stream(out + i * VEC_BYTES, mask_bools(spec.relation == OPDOCK_NE ? ~mask : mask));
    }
}

/* Compares whole cache lines of halves with a row that all the parts share, or with one `constant`
 * element. A line of that operand is held in registers, so its keys are computed once for all
 * parts. */
INLINE void compare_with_held(const struct row *row, struct spec spec, int held, bool constant) {
    const int64_t gap[] = {row->gap[0], row->gap[1], row->gap[2]};
    struct row local = *row; /* a local copy, which the stores cannot alias */
    local.gap = gap;
    spec.held = held;
    const vec element = constant ? vec_splat(local.at[held], 2) : (vec){0};
    for (int64_t at = 0; at < local.count; at += LINE_BYTES) {
        const char *line = local.at[held] + (constant ? 0 : 2 * at);
        vec keys[HELD_VECS];
#pragma GCC unroll 8
        for (int64_t i = 0; i < HELD_VECS; i++)
            keys[i] =
                held_keys(spec, constant ? element : vec_load(line + i * VEC_BYTES, VEC_BYTES));
        if (constant) {
            for (int part = 0; part <= local.extra_parts; part++)
                stream_part(&local, spec, keys, at, part);
        } else { /* unrolled, since the hardware prefetcher tracks each load instruction */
#pragma GCC unroll 2
            for (int part = 0; part < SHARING_ROWS; part++)
                stream_part(&local, spec, keys, at, part);
        }
    }
}

INLINE void compare_halves(const struct row *row, struct spec spec) {
    bool shares = row->stream && !row->broadcast && row->extra_parts == SHARING_ROWS - 1;
    if (row->stream && row->broadcast == 1U << 2 && !row->gap[2])
        compare_with_held(row, spec, 2, true);
    else if (row->stream && row->broadcast == 1U << 1 && !row->gap[1])
        compare_with_held(row, spec, 1, true);
    else if (shares && !row->gap[2])
        compare_with_held(row, spec, 2, false);
    else if (shares && !row->gap[1])
        compare_with_held(row, spec, 1, false);
    else
        run_row(row, spec, compare_vec);
}

INLINE void compare_any(const struct row *row, struct spec spec) {
    run_row(row, spec, compare_vec);
}

/* clang-format off */
#define PAIRS(X)                                                                                   \
    X(any, BOOL, BOOL) X(any, I8, I8) X(any, I16, I16) X(any, I32, I32) X(any, I64, I64)           \
    X(any, U8, U8) X(any, U16, U16) X(any, U32, U32) X(any, U64, U64) X(any, F32, F32)             \
    X(any, F64, F64) X(any, I64, U64) X(any, U64, I64) X(any, F16, F32) X(any, F32, F16)           \
    X(any, BF16, F32) X(any, F32, BF16) X(halves, F16, F16) X(halves, BF16, BF16)
/* clang-format on */

#define KERNEL(method, rel, a, b)                                                                  \
    static void rel##_##a##_##b(const struct row *row) {                                           \
        compare_##method(row, (struct spec){.inputs = 2,                                           \
                                            .types = {OPDOCK_BOOL, OPDOCK_##a, OPDOCK_##b},        \
                                            .relation = OPDOCK_##rel});                            \
    }
#define KERNELS(method, a, b)                                                                      \
    KERNEL(method, LT, a, b)                                                                       \
    KERNEL(method, LE, a, b) KERNEL(method, EQ, a, b) KERNEL(method, NE, a, b)
PAIRS(KERNELS)

#define ENTRY(method, a, b)                                                                        \
    [OPDOCK_##a][OPDOCK_##b] =                                                                     \
        (row_kernel *const[]){LT_##a##_##b, LE_##a##_##b, EQ_##a##_##b, NE_##a##_##b},
static row_kernel *const *const kernels[OPDOCK_TYPE_COUNT][OPDOCK_TYPE_COUNT] = {PAIRS(ENTRY)};

row_kernel *FOR_ISA(compare)(opdock_pointwise *plan) {
    for (int side = 1; side <= 2; side++)
        if (opdock_is_half(plan->stored[side]) && plan->as[3 - side] == OPDOCK_F32)
            plan->as[side] = plan->stored[side];
    return kernels[plan->as[1]][plan->as[2]][plan->op];
}
