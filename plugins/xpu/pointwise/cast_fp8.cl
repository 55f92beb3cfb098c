/* copy, where it casts from or to fp8. A source of bytes that is computed as REAL is fp8. */
DEVICE uint4 apply(const struct pointwise_args *common, const uint4 *packs) {
    const values all =
        REAL && size_of(1) == 1
            ? to_values(from_fp8(CONVERT(uint, unpack(packs[1], 1)), type_of(common, 1)))
            : values_of(common, packs, 1);
    if (size_of(0) == 1 && is_fp8(type_of(common, 0)))
        return pack_of(to_words(to_fp8(rounded_to_odd(all), type_of(common, 0))), 0);
    return output_of(common, all);
}
