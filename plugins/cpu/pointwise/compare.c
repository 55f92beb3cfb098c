/* Comparisons. Each step compares as many vectors as it takes to fill one with results, and packs
 * their masks down to bytes in registers. Two halves of one type are compared as 16-bit patterns,
 * with no widening. */
#include "row.h"

#define RELATE(type, relation, a, b)                                                               \
    ((relation) == OPDOCK_LT   ? (vec)((type)(a) < (type)(b))                                      \
     : (relation) == OPDOCK_LE ? (vec)((type)(a) <= (type)(b))                                     \
                               : (vec)((type)(a) == (type)(b)))

/* Sign and magnitude as two's complement, which orders as the values do and makes -0 equal 0. */
INLINE vi16 half_key(vec value) {
    vi16 negative = (vi16)value >> 15;
    return (((vi16)value & 0x7fff) ^ negative) - negative;
}

INLINE vec relate_halves(opdock_type type, opdock_pointwise_op relation, vec a, vec b) {
    int16_t infinity = type == OPDOCK_F16 ? 0x7c00 : 0x7f80;
    vi16 unordered = (((vi16)a & 0x7fff) > infinity) | (((vi16)b & 0x7fff) > infinity);
    return RELATE(vi16, relation, half_key(a), half_key(b)) & ~(vec)unordered;
}

/* A negative i64 lies below every u64; the others compare as u64. */
INLINE vec relate_across_signs(bool left_signed, opdock_pointwise_op relation, vec a, vec b) {
    vec negative = (vec)((vi64)(left_signed ? a : b) < 0);
    vec as_unsigned = RELATE(vu64, relation, a, b);
    return left_signed && relation != OPDOCK_EQ ? as_unsigned | negative : as_unsigned & ~negative;
}

/* The lane mask of the `index`th vector. "Not equal" is computed as "equal". */
INLINE vec relate(const struct source *in, struct form form, int index, int64_t count) {
    opdock_type left = form.types[1];
    opdock_type right = form.types[2];
    opdock_pointwise_op relation = form.relation == OPDOCK_NE ? OPDOCK_EQ : form.relation;
    if (left != right && opdock_is_float(left))
        return RELATE(vf32, relation, source_load_f32(&in[0], left, index, count),
                      source_load_f32(&in[1], right, index, count));
    vec a = source_load(&in[0], index, count);
    vec b = source_load(&in[1], index, count);
    if (left != right)
        return relate_across_signs(left == OPDOCK_I64, relation, a, b);
    switch (left) {
    case OPDOCK_BOOL: return RELATE(vi8, relation, b != 0, a != 0); /* true is -1 here */
    case OPDOCK_I8: return RELATE(vi8, relation, a, b);
    case OPDOCK_I16: return RELATE(vi16, relation, a, b);
    case OPDOCK_I32: return RELATE(vi32, relation, a, b);
    case OPDOCK_I64: return RELATE(vi64, relation, a, b);
    case OPDOCK_U8: return RELATE(vec, relation, a, b);
    case OPDOCK_U16: return RELATE(vu16, relation, a, b);
    case OPDOCK_U32: return RELATE(vu32, relation, a, b);
    case OPDOCK_U64: return RELATE(vu64, relation, a, b);
    case OPDOCK_F32: return RELATE(vf32, relation, a, b);
    case OPDOCK_F64: return RELATE(vf64, relation, a, b);
    default: return relate_halves(left, relation, a, b);
    }
}

INLINE vec relate_2(const struct source *in, struct form form, int index, int64_t count) {
    return vec_narrow_masks(relate(in, form, index, count), relate(in, form, index + 1, count));
}

INLINE vec relate_4(const struct source *in, struct form form, int index, int64_t count) {
    return vec_narrow_masks(relate_2(in, form, index, count), relate_2(in, form, index + 2, count));
}

INLINE vec compare_vec(const struct source *in, struct form form, int64_t count) {
    vec mask;
    switch (in[0].size > in[1].size ? in[0].size : in[1].size) {
    case 1: mask = relate(in, form, 0, count); break;
    case 2: mask = relate_2(in, form, 0, count); break;
    case 4: mask = relate_4(in, form, 0, count); break;
    default: mask = vec_narrow_masks(relate_4(in, form, 0, count), relate_4(in, form, 4, count));
    }
    return (form.relation == OPDOCK_NE ? ~mask : mask) & 1;
}

#define PAIRS(X)                                                                                   \
    X(BOOL, BOOL) X(I8, I8) X(I16, I16) X(I32, I32) X(I64, I64) X(U8, U8) X(U16, U16) X(U32, U32)  \
    X(U64, U64) X(F16, F16) X(BF16, BF16) X(F32, F32) X(F64, F64) X(I64, U64) X(U64, I64)          \
    X(F16, F32) X(F32, F16) X(BF16, F32) X(F32, BF16)

#define KERNEL(rel, a, b)                                                                          \
    static void rel##_##a##_##b(const struct row *row) {                                           \
        run_row(row, (struct form){2, {OPDOCK_BOOL, OPDOCK_##a, OPDOCK_##b}, OPDOCK_##rel},        \
                compare_vec);                                                                      \
    }
#define KERNELS(a, b) KERNEL(LT, a, b) KERNEL(LE, a, b) KERNEL(EQ, a, b) KERNEL(NE, a, b)
PAIRS(KERNELS)

#define ENTRY(a, b)                                                                                \
    [OPDOCK_##a][OPDOCK_##b] = (row_kernel *const[]){LT_##a##_##b, LE_##a##_##b, EQ_##a##_##b,     \
                                                     NE_##a##_##b},
static row_kernel *const *const kernels[OPDOCK_TYPE_COUNT][OPDOCK_TYPE_COUNT] = {PAIRS(ENTRY)};

row_kernel *FOR_ISA(compare)(opdock_pointwise *plan) {
    for (int side = 1; side <= 2; side++)
        if (opdock_is_half(plan->stored[side]) && plan->as[3 - side] == OPDOCK_F32)
            plan->as[side] = plan->stored[side];
    return kernels[plan->as[1]][plan->as[2]][plan->op];
}
