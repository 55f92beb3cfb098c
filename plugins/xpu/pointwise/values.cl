/* Between elements' bits and the type that the op computes in, which is VALUE. */
#if VALUE == I32
#define NUMBER int
#elif VALUE == U32
#define NUMBER uint
#elif VALUE == I64
#define NUMBER long
#elif VALUE == U64
#define NUMBER ulong
#elif VALUE == F32
#define NUMBER float
#else
#define NUMBER double
#endif
#define REAL (VALUE >= F32)
typedef PACKED(NUMBER) values;
typedef PACKED(float) floats;
typedef PACKED(uint) uints;
#define to_values PACKED(JOIN(convert_, NUMBER))
#define CONVERT(type, vector) PACKED(convert_##type)(vector)
#define AS(type, vector) PACKED(as_##type)(vector)

DEVICE bool is_signed(int type) {
    return type >= I8 && type <= I64;
}

DEVICE values values_of(const struct pointwise_args *common, const uint4 *packs, int operand) {
    const words bits = unpack(packs[operand], operand);
    const int type = type_of(common, operand);
    if (size_of(operand) == 1) {
        const PACKED(uchar) own = CONVERT(uchar, bits);
        return type == I8 ? to_values(AS(char, own))
                          : to_values(type == BOOL ? min(own, (uchar)1) : own);
    }
    if (size_of(operand) == 2) {
        const PACKED(ushort) own = CONVERT(ushort, bits);
        if (REAL && type == F16)
            return to_values(PACKED(vload_half)(0, (const half *)&own));
        if (REAL && type == BF16)
            return to_values(AS(float, CONVERT(uint, own) << 16));
        return type == I16 ? to_values(AS(short, own)) : to_values(own);
    }
#if WIDE
    if (size_of(operand) == 8) {
#if DOUBLES
        if (REAL && type == F64)
            return to_values(AS(double, bits));
#endif
        return type == I64 ? to_values(AS(long, bits)) : to_values(bits);
    }
#endif
    const uints own = CONVERT(uint, bits);
    if (REAL && type == F32)
        return to_values(AS(float, own));
    return type == I32 ? to_values(AS(int, own)) : to_values(own);
}

/* To f32 by truncating, with the last bit set if anything was lost. To round that to a half is to
 * round the value once. */
DEVICE floats rounded_to_odd(values all) {
#if VALUE == F32
    return all;
#elif VALUE == F64
    const floats nearest = CONVERT(float, all);
    const values back = to_values(nearest);
    const PACKED(int) cut = AS(int, nearest) + CONVERT(int, fabs(back) > fabs(all));
    return AS(float, cut | (CONVERT(int, back != all) & 1));
#else
    const PACKED(ulong) size = CONVERT(ulong, abs(all));
    const PACKED(ulong) lost = (PACKED(ulong))(-1L) >> clz(size | 1) >> 24;
    const floats odd = CONVERT(float, (size | ((size & lost) + lost)) & ~lost);
    return CONVERT(int, all < (values)0) ? -odd : odd;
#endif
}

DEVICE words halves_of(floats all, int type) {
    if (type == F16) {
        PACKED(ushort) own;
        PACKED(vstore_half)(all, 0, (half *)&own);
        return to_words(own);
    }
    const uints bits = AS(uint, all);
    const uints nearest = bits + 0x7fff + (bits >> 16 & 1);
    return to_words((all != all ? bits | 0x400000 : nearest) >> 16);
}

#define SATURATED(type, vector) to_words(JOIN(PACKED(convert_##type), _sat)(vector))

/* Not every driver saturates NaN to 0. */
DEVICE words integers_of(values all, int type) {
#if REAL
    all = all != all ? (values)0 : all;
    if (size_of(0) == 1)
        return type == I8 ? SATURATED(char, all) : SATURATED(uchar, all);
    if (size_of(0) == 2)
        return type == I16 ? SATURATED(short, all) : SATURATED(ushort, all);
    if (size_of(0) == 4)
        return type == I32 ? SATURATED(int, all) : SATURATED(uint, all);
    return type == I64 ? SATURATED(long, all) : SATURATED(ulong, all);
#else
    return to_words(all);
#endif
}

/* As the output's dtype. */
DEVICE uint4 output_of(const struct pointwise_args *common, values all) {
    const int type = type_of(common, 0);
    if (size_of(0) == 1 && type == BOOL)
        return pack_of(to_words(all != (values)0) & 1, 0);
    if (FAMILY == CAST && (size_of(0) == 1 || type < F16))
        return pack_of(integers_of(all, type), 0);
#if DOUBLES
    if (size_of(0) == 8)
        return pack_of(to_words(AS(ulong, CONVERT(double, all))), 0);
#endif
    if (size_of(0) == 4)
        return pack_of(to_words(AS(uint, CONVERT(float, all))), 0);
    return pack_of(halves_of(rounded_to_odd(all), type), 0);
}
