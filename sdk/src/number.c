/* Rounds and splits scalars with integer arithmetic. */
#include <opdock/sdk/number.h>

enum { F64_FRACTION_BITS = 52, F64_TOP_EXPONENT = 0x7ff, F64_BIAS = 1023 };

/* A finite number is significand * 2^exponent. */
struct parts {
    bool negative, infinite, nan;
    uint64_t significand;
    int exponent;
};

static inline struct parts parts_of(opdock_value number) {
    uint64_t bits = number.as.u;
    if (number.tag != OPDOCK_TAG_FLOAT && number.tag != OPDOCK_TAG_HUGE_INT) {
        bool negative = number.tag == OPDOCK_TAG_INT && number.as.i < 0;
        bits = number.tag == OPDOCK_TAG_BOOL ? bits != 0 : bits;
        return (struct parts){.negative = negative, .significand = negative ? 0 - bits : bits};
    }
    const uint64_t hidden = (uint64_t)1 << F64_FRACTION_BITS;
    int field = (int)(bits >> F64_FRACTION_BITS & F64_TOP_EXPONENT);
    uint64_t fraction = bits & (hidden - 1);
    return (struct parts){.negative = bits >> 63,
                          .infinite = field == F64_TOP_EXPONENT && !fraction,
                          .nan = field == F64_TOP_EXPONENT && fraction,
                          .significand = field ? hidden | fraction : fraction,
                          .exponent = (field ? field : 1) - F64_BIAS - F64_FRACTION_BITS};
}

static uint64_t shift_to_nearest_even(uint64_t value, int shift) {
    if (shift <= 0)
        return value << -shift;
    if (shift >= 64) /* only an f64 needs such a shift, which drops all its 53 bits */
        return 0;
    uint64_t kept = value >> shift;
    uint64_t dropped = value << (64 - shift);
    return kept + ((dropped | (kept & 1)) > (uint64_t)1 << 63);
}

uint64_t opdock_round_number(opdock_value number, opdock_type type) {
    static const int fraction_widths[OPDOCK_TYPE_END] = {
        [OPDOCK_F16] = 10, [OPDOCK_BF16] = 7,   [OPDOCK_F32] = 23,
        [OPDOCK_F64] = 52, [OPDOCK_F8E4M3] = 3, [OPDOCK_F8E5M2] = 2};
    enum { E4M3_NAN = 0x7f };
    int fraction_bits = fraction_widths[type];
    int sign_bit = 8 * opdock_type_size(type) - 1;
    int min_exponent = 2 - (1 << (sign_bit - fraction_bits - 1));
    uint64_t infinity = ((uint64_t)1 << sign_bit) - ((uint64_t)1 << fraction_bits);
    uint64_t too_large = type == OPDOCK_F8E4M3 ? E4M3_NAN - 1 : infinity - (type == OPDOCK_F8E5M2);

    struct parts parts = parts_of(number);
    uint64_t sign = (uint64_t)parts.negative << sign_bit;
    if ((parts.nan || parts.infinite) && type == OPDOCK_F8E4M3)
        return sign | (parts.nan ? E4M3_NAN : too_large);
    if (parts.nan || parts.infinite)
        return sign | infinity | (uint64_t)parts.nan << (fraction_bits - 1);
    if (!parts.significand)
        return sign;
    int exponent = 63 - __builtin_clzll(parts.significand) + parts.exponent;
    exponent = exponent < min_exponent ? min_exponent : exponent;
    /* The hidden bit, and any carry out of the fraction, add into the exponent field. */
    uint64_t bits =
        ((uint64_t)(exponent - min_exponent) << fraction_bits) +
        shift_to_nearest_even(parts.significand, exponent - fraction_bits - parts.exponent);
    return sign | (bits < too_large ? bits : too_large);
}

opdock_split opdock_split_number(opdock_value number) {
    struct parts parts = parts_of(number);
    opdock_split split = {.nan = parts.nan, .negative = parts.negative && parts.significand};
    if (number.tag == OPDOCK_TAG_HUGE_INT || parts.exponent > 63 - F64_FRACTION_BITS) {
        split.huge = true;
    } else if (parts.exponent >= 0) {
        split.whole = parts.significand << parts.exponent;
    } else if (parts.exponent > -64) {
        split.whole = parts.significand >> -parts.exponent;
        split.fraction = split.whole << -parts.exponent != parts.significand;
    } else {
        split.fraction = parts.significand != 0;
    }
    return split;
}
