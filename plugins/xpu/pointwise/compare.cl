/* Comparisons. The relation is chosen as the kernel runs, once for a pack.
 *
 * With FUSED a pack is compared as a vector and narrowed to bytes in registers; without it, each
 * element is compared and stored alone. With FAST, both sides are one kind of half and are not
 * widened: they are compared as halves where the device can, and else by their bits, two to a word.
 * A device that flushes subnormals compares f32 by its bits too. */
#if FAMILY == COMPARE

/* As opdock_pointwise_op. */
enum { LT, LE, EQ };
#define HOLDS(relation, a, b)                                                                      \
    ((relation) == LT   ? (a) < (b)                                                                \
     : (relation) == LE ? (a) <= (b)                                                               \
     : (relation) == EQ ? (a) == (b)                                                               \
                        : (a) != (b))

#define IS_F16 (FAST && (TYPES >> 4 & 15) == F16)
#define AS_HALVES (IS_F16 && HALVES && FUSED)
#define BY_BITS (FAST ? !AS_HALVES : VALUE == F32 && !SUBNORMALS)

#if BY_BITS
#define ONES (FAST ? 0x10001U : 1U)
#define SIGNS (FAST ? 0x80008000U : 0x80000000U)
#define INFINITIES (IS_F16 ? 0x7c007c00U : FAST ? 0x7f807f80U : 0x7f800000U)
#if !FUSED
typedef uint patterns;
#elif FAST
typedef uint4 patterns;
#else
typedef uints patterns;
#endif

/* Each float's outcome is in its sign bit. No sum or difference here carries past that. */
DEVICE patterns holds_by_bits(uint relation, patterns a, patterns b) {
    const patterns size_a = a & ~SIGNS;
    const patterns size_b = b & ~SIGNS;
    const patterns unordered = (size_a + (~SIGNS - INFINITIES)) | (size_b + (~SIGNS - INFINITIES));
    const patterns a_not_smaller = (a | SIGNS) - size_b;
    const patterns b_not_smaller = (b | SIGNS) - size_a;
    const patterns opposed = (a ^ b) & ((size_a | size_b) + (SIGNS - ONES)); /* and not zeros */
    if (relation == LT)
        return ~unordered & bitselect(~bitselect(a_not_smaller, b_not_smaller, a), a, opposed);
    if (relation == LE)
        return ~unordered & bitselect(bitselect(b_not_smaller, a_not_smaller, a), a, opposed);
    const patterns equal = ~unordered & ~opposed & a_not_smaller & b_not_smaller;
    return relation == EQ ? equal : ~equal;
}
#endif

#if FAST && FUSED
DEVICE uint4 halves_in(const uint4 *packs, int operand) {
    return repeats(operand) ? (uint4)((packs[operand].x & 0xffff) * 0x10001) : packs[operand];
}

DEVICE uint4 apply(const struct pointwise_args *common, const uint4 *packs) {
    const uint4 a = halves_in(packs, 1);
    const uint4 b = halves_in(packs, 2);
#if AS_HALVES
    const uint4 signs = as_uint4(HOLDS(common->relation, as_half8(a), as_half8(b)));
#else
    const uint4 signs = holds_by_bits(common->relation, a, b);
#endif
    const uint4 truths = signs >> 15 & 0x10001;
    const uint4 pairs = truths | truths >> 8;
    return (uint4)((pairs.even & 0xffff) | pairs.odd << 16, 0, 0);
}

#elif FAST
DEVICE uint4 apply(const struct pointwise_args *common, const uint4 *packs) {
    const union spread a = {unpack(packs[1], 1)};
    const union spread b = {unpack(packs[2], 2)};
    union spread truths;
    UNROLL for (int i = 0; i < PACK; i++) truths.at[i] =
        holds_by_bits(common->relation, a.at[i], b.at[i]) >> 15 & 1;
    return pack_of(truths.all, 0);
}

#else
DEVICE uint4 apply(const struct pointwise_args *common, const uint4 *packs) {
    union {
        values all;
        NUMBER at[PACK];
    } a = {values_of(common, packs, 1)}, b = {values_of(common, packs, 2)};
#if VALUE == U64
    /* A negative side is below any u64, as 0 is below 1. */
    const values a_below = is_signed(type_of(common, 1)) ? a.all >> 63 : (values)0;
    const values b_below = is_signed(type_of(common, 2)) ? b.all >> 63 : (values)0;
    a.all = (a_below | b_below) != 0 ? b_below : a.all;
    b.all = (a_below | b_below) != 0 ? a_below : b.all;
#endif
#if FUSED && BY_BITS
    return pack_of(
        to_words(holds_by_bits(common->relation, AS(uint, a.all), AS(uint, b.all)) >> 31), 0);
#elif FUSED
    return pack_of(to_words(HOLDS(common->relation, a.all, b.all)) & 1, 0);
#else
    union spread truths;
    UNROLL for (int i = 0; i < PACK; i++)
#if BY_BITS
        truths.at[i] = holds_by_bits(common->relation, as_uint(a.at[i]), as_uint(b.at[i])) >> 31;
#else
        truths.at[i] = HOLDS(common->relation, a.at[i], b.at[i]);
#endif
    return pack_of(truths.all, 0);
#endif
}
#endif
#endif
